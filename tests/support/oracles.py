"""Right answers from transformers, on the very weights that a GGUF file holds."""

from pathlib import Path

import gguf
import numpy as np

from webgguf.api import runner


def transformers_model(checkpoint: Path, file: Path):
    """The checkpoint's model, with each matrix replaced by what the `gguf` package decodes from `file`."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    config = model.config
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
            weights = gguf.dequantize(tensor.data, tensor.tensor_type)
            if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
                weights = weights.reshape(-1, config.head_dim // 2, 2, weights.shape[1]).swapaxes(1, 2)
            parameter.data = torch.tensor(weights.reshape(parameter.shape))
    return model


def transformers_logits(model, ids: list[int]) -> np.ndarray:
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


def stepwise_logits(model, ids: list[int]) -> np.ndarray:
    """webgguf's logits from its decode kernels; `Model.logits` uses those for prefill."""
    return runner.wait(model._logits(ids, stepwise=True))


def mean_kl(reference: np.ndarray, logits: np.ndarray) -> float:
    p, q = (rows - np.logaddexp.reduce(rows, axis=1, keepdims=True) for rows in np.float64([reference, logits]))
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())
