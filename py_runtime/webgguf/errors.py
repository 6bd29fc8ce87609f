"""Every error that webgguf raises."""


class Error(Exception):
    """The base of every error that webgguf raises."""


class FormatError(Error):
    """A file is not what it should be: damaged, cut short, or not a model at all."""


class UnsupportedError(Error):
    """A sound model needs something that webgguf does not have."""


class DeviceError(Error):
    """A back end is absent, too small for the model, or lost."""


class OutOfMemoryError(DeviceError):
    """A device could not allocate what the model needs."""


class DeviceLostError(DeviceError):
    """A device stopped working, and took the model with it."""


class ContextError(Error):
    """A prompt does not fit the context."""
