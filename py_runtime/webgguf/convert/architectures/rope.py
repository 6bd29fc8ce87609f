"""A rope's settings as GGUF's keys and tables."""

from math import isclose, log, sqrt
from typing import Any

import numpy as np

from webgguf.convert.architectures.settings import require
from webgguf.convert.checkpoint import Json
from webgguf.convert.weights import Tensor

# GGUF has keys for these, but llama.cpp reads none of them.
_FIXED_IN_YARN = {"beta_fast": 32, "beta_slow": 1}
_ORIGINAL_CONTEXT = "original_max_position_embeddings"


class Rope:
    def __init__(self, settings: Json, parameters: Json) -> None:
        # transformers 5 gathers in `parameters` what older versions kept beside them.
        self.settings = settings | {key: value for key, value in parameters.items() if value is not None}
        self.kind: str = parameters.get("rope_type") or parameters.get("type") or "default"
        self.base = float(self.settings["rope_theta"])
        self.fraction: float = self.settings.get("partial_rotary_factor", 1)
        self.context: int = settings["max_position_embeddings"]
        self.original_context: int = (
            settings.get(_ORIGINAL_CONTEXT) or self.settings.get(_ORIGINAL_CONTEXT) or self.context
        )

    @property
    def factor(self) -> float:
        if self.kind in ("yarn", "longrope") and "factor" not in self.settings:
            return self.context / self.original_context
        return float(self.settings["factor"])

    def keys(self, width: int) -> dict[str, Any]:
        keys: dict[str, Any] = {"rope.dimension_count": width, "rope.freq_base": self.base}
        if self.kind in ("linear", "yarn"):
            keys |= {"rope.scaling.type": self.kind, "rope.scaling.factor": self.factor}
        if self.kind in ("yarn", "longrope"):
            keys["rope.scaling.original_context_length"] = self.original_context
        if self.kind == "longrope":
            usual = sqrt(1 + log(max(self.factor, 1)) / log(self.original_context))
            keys["rope.scaling.attn_factor"] = float(self.settings.get("attention_factor", usual))
        if self.kind == "yarn":
            for name, value in _FIXED_IN_YARN.items():
                require(f"YaRN's {name}", self.settings.get(name, value), value)
            if self.settings.get("model_type") == "gpt_oss":  # which was published without it
                keys["rope.scaling.yarn_truncate"] = bool(self.settings.get("truncate", True))
            else:
                require("YaRN's truncate", self.settings.get("truncate", True), True)
            # A reader applies YaRN's usual magnitude by itself.
            if not isclose(extra := self._yarn_magnitude() / (1 + 0.1 * log(self.factor)), 1):
                keys["rope.scaling.attn_factor"] = extra
        return keys

    def tables(self, width: int) -> dict[str, Tensor]:
        """For the kinds that no keys describe, the number that divides each pair's speed."""
        pairs = np.arange(width // 2)
        if self.kind == "llama3":
            # 1 for the pairs that turn often in the original context, and `factor` for the slow ones.
            turns = self.base ** -(2 * pairs / width) * self.original_context / (2 * np.pi)
            kept = np.interp(turns, [self.settings["low_freq_factor"], self.settings["high_freq_factor"]], [0, 1])
            return {"rope_freqs.weight": Tensor.of(1 / (kept + (1 - kept) / self.factor))}
        if self.kind == "proportional":
            require("proportional rope's factor", self.settings.get("factor", 1), 1)
            return {"rope_freqs.weight": Tensor.of(np.where(pairs < int(self.fraction * width / 2), 1, 1e30))}
        if self.kind == "longrope":
            tables = {span: Tensor.of(self.settings[f"{span}_factor"]) for span in ("long", "short")}
            if any(table.shape != pairs.shape for table in tables.values()):
                raise ValueError(f"long_factor and short_factor must each hold {len(pairs)} numbers")
            return {f"rope_factors_{span}.weight": table for span, table in tables.items()}
        return {}

    def _yarn_magnitude(self) -> float:
        growth = 0.1 * log(max(self.factor, 1))
        above, below = self.settings.get("mscale"), self.settings.get("mscale_all_dim")
        usual = (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth
        return float(self.settings.get("attention_factor", usual))
