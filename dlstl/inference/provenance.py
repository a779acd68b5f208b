"""Which model made a file of embeddings, so that those of two models are never compared."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

from dlstl.data.table import Data
from dlstl.errors import InputError

if TYPE_CHECKING:
    from dlstl.inference.predictor import Predictor


@dataclass(frozen=True)
class Provenance:
    fingerprint: str
    name: str  # the run or the backbone, as it was typed
    size: tuple[int, int]  # of the images that it took
    of_images: bool  # or else it took embeddings

    @classmethod
    def of_model(cls, predictor: "Predictor", name: str) -> Self:
        spec = predictor.model.spec
        return cls(predictor.fingerprint, name, spec.net.size, spec.width is None)

    @classmethod
    def of_file(cls, data: Data) -> Self | None:
        if not data.embedded_by:
            return None
        try:
            record = json.loads(data.embedded_by)
            height, width = map(int, record["size"])
            return cls(str(record["fingerprint"]), str(record["name"]), (height, width), bool(record["of_images"]))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{data.name}: its record of its model is damaged. Make it again with embed.") from None

    def __str__(self) -> str:
        return json.dumps(asdict(self))


def is_embedded_by(data: Data, predictor: "Predictor") -> bool:
    """Whether `data` holds this model's embeddings, and not something for it to embed. Another model's are refused."""
    made = Provenance.of_file(data)
    if made is not None and made.fingerprint == predictor.fingerprint:
        return True
    is_input = predictor.model.spec.width is not None and (made is None or made.of_images)
    if data.features is None or is_input:
        return False
    if made is None:
        raise InputError(f"{data.name} holds embeddings, and does not say of which model. Make it again with embed.")
    raise InputError(f"{data.name} was made by another model ({made.name}). Use that one, or make it again with embed.")


def check_same_model(one: Data, other: Data) -> None:
    """Of two files of embeddings, as far as they say."""
    first, second = Provenance.of_file(one), Provenance.of_file(other)
    if first and second and first.fingerprint != second.fingerprint:
        raise InputError(
            f"{one.name} was made by {first.name}, and {other.name} by another model ({second.name}). "
            "Embed both with one model."
        )
