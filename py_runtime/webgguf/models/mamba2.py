"""The Mamba-2 layer, which hybrid architectures have in place of most of their attention."""

from math import prod

from webgguf.graph.ir import Value
from webgguf.graph.ops import MAX_STATE_WIDTH
from webgguf.models.layers import Layers


def mamba2(net: Layers, h: Value, block: str) -> Value:
    file, graph = net.file, net.graph
    inner, heads, groups = (file.count(f"ssm.{key}") for key in ("inner_size", "time_step_rank", "group_count"))
    state = file.count("ssm.state_size", most=MAX_STATE_WIDTH)
    for key, count, unit in (
        ("state_size", state, 4),
        ("inner_size", inner, 4 * heads),
        ("time_step_rank", heads, groups),
    ):
        if count % unit:
            raise file.bad_key(f"ssm.{key}", f"is {count}, but must be a multiple of {unit}")

    def vector(name: str, length: int) -> Value:
        """Files differ in the axes that they give these."""
        shape = file.shape(f"{block}.{name}")
        return file.flat(f"{block}.{name}", *(shape if prod(shape) == length else (length,)))

    gate, xbc, dt = net.fused_linear(h, f"{block}.ssm_in", [inner, inner + 2 * groups * state, heads])
    xbc = net.convolve(xbc, f"{block}.ssm_conv1d", "ssm.conv_kernel", silu=True)
    rates, bias, skip = (vector(name, heads) for name in ("ssm_a", "ssm_dt.bias", "ssm_d"))
    memory = net.state.recurrent(f"{block}.ssm", 1, heads, state, inner // heads)
    y = graph.ssm_scan(xbc, dt, gate, rates, bias, skip, memory, net.located(1), net.consecutive, groups)
    weight = vector("ssm_norm.weight", inner)
    y = graph.norm(y, weight, net.epsilon) if groups == 1 else graph.map("mul", net.rms(y, inner // groups), weight)
    return net.linear(y, f"{block}.ssm_out", net.width)
