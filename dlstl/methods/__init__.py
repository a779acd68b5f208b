"""A file for each method: its settings, how it labels the target, and its loss."""
