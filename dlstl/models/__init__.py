"""Backbones, the model above them, and its file."""
