"""Copies of a GGUF file with some keys or tensors changed."""

from pathlib import Path

import gguf


def edited(source: Path, out: Path, keys: dict | None = None, tensors: dict | None = None) -> Path:
    """None removes an entry. A tensor is an array, or a pair of raw bytes and their type."""
    reader, keys = gguf.GGUFReader(source), keys or {}
    writer = gguf.GGUFWriter(out, keys.get("general.architecture") or reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if name not in keys and not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1] if field.types[1:] else None)
    for name, value in keys.items():
        if value is not None and name != "general.architecture":
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    kept = {tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    for name, value in (kept | (tensors or {})).items():
        if value is not None:
            data, kind = value if isinstance(value, tuple) else (value, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def tensor_of(file: Path, name: str):
    return next(tensor.data.copy() for tensor in gguf.GGUFReader(file).tensors if tensor.name == name)
