"""Routing tokens to experts, and joining their results."""

import numpy as np

from webgguf.backends.reference.dense import Array, sigmoid, softmax, softplus
from webgguf.step import TOKEN


def route(
    logits: Array,
    ids: Array,
    y: Array,
    function: str,
    scale: float,
    bias: Array | None = None,
    scales: Array | None = None,
    table: Array | None = None,
    batch: Array | None = None,
) -> None:
    scores = (
        logits if function == "softmax" else sigmoid(logits) if function == "sigmoid" else np.sqrt(softplus(logits))
    )
    if table is not None and batch is not None:
        ids[:] = np.minimum(table.reshape(-1, ids.shape[1])[batch[:, TOKEN]].view(np.uint32), logits.shape[1] - 1)
    else:
        ids[:] = np.argsort(-(scores if bias is None else scores + bias), kind="stable")[:, : ids.shape[1]]
    kept = np.take_along_axis(scores, ids, axis=1)
    y[:] = scale * (softmax(kept) if function == "softmax" else kept / (kept.sum(axis=1, keepdims=True) + 1e-20))
    if scales is not None:
        y *= scales[ids]


def matmul_id(
    x: Array,
    weight: Array,
    y: Array,
    ids: Array | None = None,
    bias: Array | None = None,
    tensor_scale: Array | None = None,
) -> None:
    scales = np.broadcast_to(np.float32(1) if tensor_scale is None else tensor_scale, len(weight))
    for row in range(len(x)):
        inputs = x[row].reshape(-1, weight.shape[2])
        used = range(len(weight)) if ids is None else ids[row]
        products = [weight[expert] @ inputs[i % len(inputs)] * scales[expert] for i, expert in enumerate(used)]
        y[row] = np.concatenate(products)
        if bias is not None:
            y[row] += bias.reshape(len(weight), -1)[used].ravel()


def mix(x: Array, weights: Array, y: Array) -> None:
    y[:] = np.einsum("rk,rkd->rd", weights, x.reshape(*weights.shape, y.shape[1]))
