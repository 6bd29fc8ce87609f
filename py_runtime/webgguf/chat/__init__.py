"""Chat templates, thinking and tool calls."""
