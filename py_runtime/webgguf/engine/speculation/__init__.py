"""Speculative decoding: cheap guesses at an answer's next tokens, which one pass of the model checks together."""

from webgguf.engine.speculation.drafters import DraftEngine
from webgguf.engine.speculation.speculation import Speculation
from webgguf.engine.speculation.verify import Verifier

__all__ = ["DraftEngine", "Speculation", "Verifier"]
