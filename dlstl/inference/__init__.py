"""Putting a finished model to use: the store of embeddings, and the one predictor."""
