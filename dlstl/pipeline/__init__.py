"""Planning a job, its stages, and what tells one run from another."""
