"""Retrieval and classification scores: arrays in, numbers out."""
