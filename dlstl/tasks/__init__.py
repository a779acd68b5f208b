"""A file for each task: its label space, checks, sampler, source loss and scores."""
