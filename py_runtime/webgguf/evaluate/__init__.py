"""How good a model is, and which of several to choose: what `eval` and `compare` do."""
