"""`webgguf serve`: OpenAI's and Anthropic's APIs, for one model or several."""
