"""OpenAI's completions API as JSON documents, with no transport. The server and the browser's worker both use it."""

from webgguf.server.chat.completions import Completion, error_document
from webgguf.server.chat.parsing import chat_completion, text_completion, too_deep, with_images

__all__ = ["Completion", "chat_completion", "error_document", "text_completion", "too_deep", "with_images"]
