"""The conformance suite: every op against NumPy, and FP16 against FP32. It runs natively and in a browser."""
