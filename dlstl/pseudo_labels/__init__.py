"""Labelling a target without training a net. Arrays in, arrays out, and no torch."""
