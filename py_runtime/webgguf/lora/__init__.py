"""LoRA adapters: reading their files, and stacking several beside a model's own weights."""
