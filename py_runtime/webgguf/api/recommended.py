"""The sampling that a file recommends."""

from webgguf.gguf.header import Header

# Each key under `general.sampling`, with its option and the values that make sense.
_KEYS = {
    "temp": ("temperature", 0, 10),
    "top_k": ("top_k", 0, 1 << 30),
    "top_p": ("top_p", 0, 1),
    "min_p": ("min_p", 0, 1),
    "penalty_repeat": ("repetition_penalty", 0.01, 100),
}


def recommended_sampling(header: Header) -> dict[str, float]:
    """Advice that makes no sense is passed over, since the model runs without it."""
    options: dict[str, float] = {}
    for key, (option, low, high) in _KEYS.items():
        value = header.metadata.get(f"general.sampling.{key}")
        if isinstance(value, int | float) and not isinstance(value, bool) and low <= value <= high:
            options[option] = int(value) if option == "top_k" else round(value, 6)  # an f32's 0.6 is 0.60000002
    return options
