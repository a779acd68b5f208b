"""Labelling on a k-NN graph: arrays in, arrays out."""
