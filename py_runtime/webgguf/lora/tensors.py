"""What reading an adapter's tensors takes, in either kind of file."""

from webgguf.errors import FormatError, UnsupportedError
from webgguf.gguf.header import TensorInfo
from webgguf.gguf.source import Source
from webgguf.lora.matrix import STORED_TYPES, Matrix

MAX_RANK = 1024  # of all of a model's adapters together


def require_pair(file: str, target: str, pair: dict[str, TensorInfo]) -> tuple[TensorInfo, TensorInfo]:
    if len(pair) < 2:
        raise FormatError(f"{file} has only one of the two matrices for {target}")
    down, up = pair["a"], pair["b"]
    if target.startswith("token_embd."):
        raise UnsupportedError(f"{file} adapts the embedding table, which is not supported")
    if len(down.shape) != 2 or len(up.shape) != 2:
        raise UnsupportedError(f"{file} adapts {target}, which is no plain matrix; adapted experts are not supported")
    if down.shape[0] != up.shape[1] or 0 in down.shape + up.shape:
        raise FormatError(f"{file}: the matrices for {target} have the shapes {down.shape} and {up.shape}")
    if down.shape[0] > MAX_RANK:
        raise UnsupportedError(f"{file} has a rank of {down.shape[0]:,}; the limit is {MAX_RANK:,}")
    return down, up


async def read_matrix(source: Source, tensor: TensorInfo) -> Matrix:
    if tensor.type_name not in STORED_TYPES:
        known = ", ".join(STORED_TYPES).upper()
        raise UnsupportedError(f"{source.name}: {tensor.name} has the type {tensor.type_name.upper()}, not {known}")
    rows, width = tensor.shape
    matrix = Matrix.stored(tensor.type_name, rows, width, await source.read(tensor.offset, tensor.nbytes))
    if not matrix.is_finite:
        raise FormatError(f"{source.name}: {tensor.name} has numbers that are not finite; the training may have failed")
    return matrix
