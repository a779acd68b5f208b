"""Heads turn a model's outputs into logits. A new one is a file here, and a line in `registry.py`."""
