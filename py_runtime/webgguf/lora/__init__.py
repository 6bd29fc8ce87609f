"""Reads the files of LoRA adapters."""
