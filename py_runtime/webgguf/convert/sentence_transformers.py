"""What sentence-transformers adds to a checkpoint: pooling, dense layers, prompts and a limit on a text's length."""

from pathlib import Path
from typing import Any

from gguf import PoolingType

from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import CONFIG, Json, module_list, read_json, stored_tensors
from webgguf.convert.weights import Tensor, Weights
from webgguf.errors import FormatError, UnsupportedError

_POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}
# Older versions have a flag for each mode, with these names.
_OLDER_MODES = {"mean_tokens": "mean", "cls_token": "cls"}
_DENSE_NAMES = ("dense_2", "dense_3")
_TANH = "torch.nn.modules.activation.Tanh"
_PROMPTS = {"query": ("query",), "document": ("document", "passage", "corpus")}


class SentenceModules:
    """`keys` are less the architecture's prefix. A checkpoint with no pooling module has none, and no tensors."""

    def __init__(self, folder: Path, width: int) -> None:
        self._folder = folder
        self._dense: dict[str, tuple[Path, tuple[int, int]]] = {}
        self.keys: dict[str, Any] = {}
        self.lowercase = False
        modules = module_list(folder)
        kinds = [kind for kind, _ in modules]
        if "Pooling" not in kinds:
            return
        for kind in kinds:
            require("the sentence-transformers module", kind, "Transformer", "Pooling", "Dense", "Normalize")
        dense = [folder / path for kind, path in modules if kind == "Dense"]
        usual = ["Transformer", "Pooling", *["Dense"] * len(dense)]
        if kinds not in (usual, [*usual, "Normalize"]) or len(dense) > len(_DENSE_NAMES):
            raise UnsupportedError(
                f"cannot convert the modules {', '.join(kinds)}; "
                "supported: Transformer, Pooling, up to two Dense and Normalize, in that order"
            )

        self.keys |= self._prompt_keys()
        pooling = read_json(folder / modules[1][1] / CONFIG)
        if self.keys:
            require("include_prompt", pooling.get("include_prompt", True), True)
        self.keys["pooling_type"] = _pooling_type(pooling)
        for name, path in zip(_DENSE_NAMES, dense, strict=False):
            width = self._add_dense(name, path, width)

        settings = read_json(folder / "sentence_bert_config.json", required=False)
        self.lowercase = bool(settings.get("do_lower_case"))
        # Newer versions keep the limit with the tokenizer, where a huge number means none.
        of_tokenizer = read_json(folder / "tokenizer_config.json", required=False).get("model_max_length")
        if (limit := settings.get("max_seq_length") or of_tokenizer) and 0 < limit < 1 << 32:
            self.keys["webgguf.max_tokens"] = int(limit)

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name, (path, shape) in self._dense.items():
            tensors |= Weights(stored_tensors(path)).modules("", {"linear": name})
            if (found := tensors[f"{name}.weight"].shape) != shape:
                raise FormatError(f"the weight in {path} has shape {found}, where its config implies {shape}")
        return tensors

    def _add_dense(self, name: str, path: Path, width: int) -> int:
        """Gives the width of its output."""
        settings = read_json(path / CONFIG)
        activation = settings.get("activation_function", _TANH).rpartition(".")[2]
        require("a Dense module's activation", activation, "Identity", "Tanh")
        require("a Dense module's use_residual", settings.get("use_residual", False), False)
        require("a Dense module's in_features", settings["in_features"], width)
        out = int(settings["out_features"])
        self._dense[name] = path, (out, width)
        self.keys |= {f"{name}_feat_in": width, f"{name}_feat_out": out}
        if activation == "Tanh":
            self.keys[f"webgguf.{name}_activation"] = "tanh"
        return out

    def _prompt_keys(self) -> dict[str, str]:
        prompts = read_json(self._folder / "config_sentence_transformers.json", required=False).get("prompts") or {}
        found = {kind: next(filter(None, map(prompts.get, names)), None) for kind, names in _PROMPTS.items()}
        return {f"webgguf.{kind}_prefix": str(prompt) for kind, prompt in found.items() if prompt}


def _pooling_type(settings: Json) -> int:
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in settings.items() if key.startswith("pooling_mode_") and on
    ]
    modes = settings.get("pooling_mode") or [_OLDER_MODES.get(mode, mode) for mode in flagged]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    require("pooling", mode, *_POOLINGS)
    return int(_POOLINGS[mode])
