"""Adapt an image model from a labelled source to an unlabelled target."""
