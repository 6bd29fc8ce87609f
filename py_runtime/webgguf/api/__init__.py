"""What `import webgguf` offers."""
