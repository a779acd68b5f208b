"""Settings, their defaults, and the named recipes."""
