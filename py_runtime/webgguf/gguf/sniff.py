"""Says what a file is when it is not GGUF."""

SNIFF_BYTES = 512
_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"),
    (b"PK\x03\x04", "a zip archive or a PyTorch checkpoint"),
    (b"\x1f\x8b", "a gzip archive"),
    ((b"lmgg", b"fmgg", b"tjgg", b"algg"), "in an old ggml format that GGUF replaced"),
)


def describe(start: bytes) -> str:
    """What a file that begins with `start` is, in words that follow "it is"."""
    if not start:
        return "empty"
    for signature, description in _SIGNATURES:
        if start.startswith(signature):
            return description
    if start[4:9] == b"\0\0\0\0{":
        return "a safetensors file; give the folder that holds it, or use `webgguf convert`"
    text = " ".join(start.decode("utf-8-sig", "replace").split())
    if text.startswith("<") and any(tag in text.lower() for tag in ("<!doctype html", "<html", "<head", "<body")):
        return "an HTML page; use the address of the file itself"
    # The last character may have been cut in two.
    if text.isprintable() and "\ufffd" not in text[:-1]:
        return f"{'JSON' if text.startswith(('{', '[')) else 'text'} that begins {text[:80]!r}"
    return f"of an unknown kind that begins with the bytes {start[:8].hex(' ')}"
