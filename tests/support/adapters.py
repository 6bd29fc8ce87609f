"""LoRA adapters that peft makes, and its logits with them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.oracles import transformers_logits


def peft_adapter(checkpoint: Path, out: Path, ids: list[int], seed=0, size=0.1, half=False, **config: Any):
    """Saves an adapter whose B matrices are random, and returns peft's logits for `ids` with it."""
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(seed)
    base = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with warnings.catch_warnings(action="ignore"):  # of a head that is tied or saved whole
        model = get_peft_model(base, LoraConfig(**{"r": 6, "lora_alpha": 9, "target_modules": "all-linear"} | config))
        for name, tensor in model.named_parameters():
            if "lora_B" in name:
                tensor.data = torch.randn(tensor.shape) * size
            if half and "lora_" in name:
                tensor.data = tensor.data.to(half)
        model.save_pretrained(out)
    return np.asarray(transformers_logits(model.float().eval(), ids))
