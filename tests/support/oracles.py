"""Right answers from transformers, on the very weights that a GGUF file holds."""

from pathlib import Path

import gguf
import numpy as np

from webgguf.api import runner

# Routers, convolutions, and DeepSeek-V4's mixers and position biases.
_NEVER_ROUNDED = (
    *(f"{module}.weight" for module in ("mlp.gate", "router.proj", "conv1d", "conv.conv", "weights_proj")),
    "fn",
    "position_bias",
)


def transformers_model(checkpoint: Path, file: Path):
    """The checkpoint's model, with its matrices rounded as they are in `file`."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    reader = gguf.GGUFReader(file)
    if model.config.model_type in ("llama", "qwen3"):
        _read_matrices(model, reader)
    else:
        _round_matrices(model, reader)
    return model


def _round_matrices(model, reader: gguf.GGUFReader) -> None:
    """Only the type comes from the file, so a tensor that was converted wrongly cannot reach the oracle."""
    import torch

    wanted = next(tensor.tensor_type for tensor in reader.tensors if tensor.name == "token_embd.weight")
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1 and not name.endswith(_NEVER_ROUNDED):
            whole_blocks = parameter.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0] == 0
            stored = wanted if whole_blocks else gguf.GGMLQuantizationType.F16
            parameter.data = torch.tensor(gguf.dequantize(gguf.quantize(parameter.data.numpy(), stored), stored))


def _read_matrices(model, reader: gguf.GGUFReader) -> None:
    """Takes each matrix from the file, which may have been edited, or requantised by llama.cpp."""
    import torch

    config = model.config
    stored = {tensor.name: tensor for tensor in reader.tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            tensor = stored[names.get_name(name, try_suffixes=[".weight"])]
            weights = gguf.dequantize(tensor.data, tensor.tensor_type)
            if config.model_type == "llama" and name.endswith(("q_proj.weight", "k_proj.weight")):
                weights = weights.reshape(-1, config.head_dim // 2, 2, weights.shape[1]).swapaxes(1, 2)
            parameter.data = torch.tensor(weights.reshape(parameter.shape))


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
