"""What each op means, in NumPy. Every other back end is checked against these; arguments are named as in the graph."""

from collections.abc import Callable

from webgguf.backends.reference import deepseek, dense, encoder, experts, recurrent, sampling
from webgguf.backends.reference.dense import Array

__all__ = ["OPS", "Array"]

_OPS: list[Callable[..., None]] = [
    *(dense.get_rows, dense.set_rows, dense.fill, dense.copy, dense.columns, dense.map_, dense.norm, dense.matmul),
    *(dense.rope, dense.locate, dense.attention),
    *(encoder.layer_norm, encoder.packed_attention, encoder.pool),
    *(sampling.steer, sampling.logprobs, sampling.sample, sampling.advance),
    *(experts.route, experts.matmul_id, experts.mix),
    *(recurrent.causal_conv, recurrent.gated_delta, recurrent.ssm_scan, recurrent.compress),
    *(deepseek.index_score, deepseek.top_k, deepseek.hc_pre, deepseek.hc_comb, deepseek.hc_post),
]
OPS = {op.__name__.rstrip("_"): op for op in _OPS}
