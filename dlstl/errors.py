"""The two ways a command fails on purpose. Each message says what is wrong and what to do."""


class InputError(ValueError):
    """The user's files or options cannot be used. The command line exits with 2."""


class RunError(RuntimeError):
    """Work that had started cannot go on. The command line exits with 1."""
