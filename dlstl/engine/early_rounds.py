"""A stage's early rounds see smaller images, which saves time."""

from dlstl.methods.method import Method


def size_images(method: Method, rounds: int) -> None:
    """Give the domains' batches the size that round number `rounds` trains at. Round 0 counts as the first."""
    if method.model.takes_any_size:
        for domain in method.source, method.target:
            if len(domain):
                domain.shape = *_size(method, rounds), 3


def keep_size(method: Method, rounds: int) -> None:
    """A model that ends as it was after so many rounds takes images at the size that it had learned."""
    size_images(method, rounds)
    if method.model.takes_any_size:
        spec = method.model.spec
        method.model.spec = spec.model_copy(update={"net": spec.net.model_copy(update={"size": _size(method, rounds)})})


def _size(method: Method, rounds: int) -> tuple[int, int]:
    schedule, size = method.schedule, method.config.model.size
    return schedule.early_size(size) if max(1, rounds) <= schedule.early_rounds else size
