"""The plain encoder, from which BERT and its kin state their differences."""

from gguf import PoolingType

from webgguf.convert.architectures.family import Family, Keys
from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import Json


class Encoder(Family):
    """Every token sees the whole text."""

    embeds = True
    activation = "gelu"

    @property
    def classifies(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.settings["architectures"])

    def own_keys(self) -> Keys:
        keys = super().own_keys() | {"attention.causal": False}
        if self.classifies:
            labels = self.settings.get("id2label", {"0": "LABEL_0", "1": "LABEL_1"})
            keys["pooling_type"] = int(PoolingType.RANK)
            keys["classifier.output_labels"] = [str(labels[index]) for index in sorted(labels, key=int)]
        return keys


def plain_rope_base(parameters: Json | None, default: float) -> float:
    parameters = parameters or {}
    require("rope scaling", parameters.get("rope_type", "default"), "default")
    return float(parameters.get("rope_theta", default))
