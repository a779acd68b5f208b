"""One score for each class, from all that it is known by: source images, its name, and labelled target images."""

from collections.abc import Callable, Sequence

import numpy as np

from dlstl.graph.features import unit
from dlstl.pseudo_labels.alignment import Alignment, Examples, thinned
from dlstl.pseudo_labels.source_classifier import SourceClassifier, nearest_of_each_class, spread_of

Rows = slice | np.ndarray
_HALF_WEIGHT = 3  # labelled target images of each class, at which they count as much as the source
_LEAST_ZERO_SHOT = 0.2  # the share of a name's score that is the encoder's own cosine


class Ensemble:
    """Each class's mean score among the sources that have it. `raw` rows are the encoder's, before alignment.

    Names count as far as they get the source's images right, so folders called 17 and 18 do no harm.
    """

    def __init__(
        self,
        sources: Sequence[Examples],
        alignment: Alignment,
        raw: np.ndarray,
        aligned: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        density: float,
    ) -> None:
        examples, sample = [alignment.of_examples(each) for each in sources], (thinned(raw, 512), thinned(aligned, 512))
        # Labelled target images have a voice only if each class has some, or those that have would win too often.
        counts = np.bincount(labels[labels >= 0], minlength=n_classes)[sources[0].classes]
        if counts.all():
            rows = np.isin(labels, sources[0].classes)
            examples.append(Examples(aligned[rows], labels[rows]))
        self.classifiers = [SourceClassifier.fit(each, aligned, alignment.shift) for each in examples]
        self.overlap, self.n_classes = self.classifiers[0].overlap, n_classes
        spreads = [spread_of(each(sample[1])) for each in self.classifiers]
        # Few target images align names badly, so there the text tower's own judgement counts for more.
        self.zero_shot = np.float32(max(_LEAST_ZERO_SHOT, 1 - density))
        self.names = [
            each.means() * (spread / spread_of(sample[0] @ each.means().T)) if each.are_names else None
            for each, spread in zip(sources, spreads, strict=False)
        ] + [None]
        merits = [1, *(self._merit(number, sources[0], examples[0]) + 1e-3 for number in range(1, len(sources)))]
        merits += [counts.min() / _HALF_WEIGHT] * (len(examples) - len(sources))
        voices = np.zeros(n_classes)
        for each, merit in zip(self.classifiers, merits, strict=True):
            voices[each.classes] += merit
        self.unnamed = np.where(voices, 0, -1).astype(np.float32)
        self.weights, self.shares = np.zeros((n_classes, aligned.shape[1]), np.float32), []
        for each, merit, spread in zip(self.classifiers, merits, spreads, strict=True):
            self.shares.append((merit * spreads[0] / spread / voices[each.classes]).astype(np.float32))
            self.weights[each.classes] += self.shares[-1][:, None] * each.linear

    def __call__(self, raw: np.ndarray, aligned: np.ndarray) -> np.ndarray:
        if len(self.classifiers) == 1 and not self.unnamed.any():
            return self._scores(0, raw, aligned)
        total = np.tile(self.unnamed, (len(raw), 1))
        for number, (each, share) in enumerate(zip(self.classifiers, self.shares, strict=True)):
            total[:, each.classes] += share * self._scores(number, raw, aligned)
        return total

    def _scores(self, number: int, raw: np.ndarray, aligned: np.ndarray) -> np.ndarray:
        scores, names = self.classifiers[number](aligned), self.names[number]
        return scores if names is None else scores + self.zero_shot * (raw @ (names - names.mean(0)).T - scores)

    def _merit(self, number: int, raw: Examples, aligned: Examples) -> float:
        """A classifier's accuracy on another's examples of its classes, from 0 at chance to 1, squared."""
        classes = self.classifiers[number].classes
        rows, chance = thinned(np.flatnonzero(np.isin(raw.labels, classes))), 1 / len(classes)
        right = classes[self._scores(number, raw.features[rows], aligned.features[rows]).argmax(1)] == raw.labels[rows]
        return max(0.0, (right.mean() - chance) / (1 - chance)) ** 2 if len(rows) and chance < 1 else 0.0


def with_new_classes(
    scores: Callable[[Rows], np.ndarray], features: np.ndarray, labels: np.ndarray
) -> Callable[[Rows], np.ndarray]:
    """A class that the sources lack scores by its labelled target images. `labels` holds only theirs.

    Images of one domain are more alike than those of two, so these cosines are scaled: two alike images of one
    pseudo-class then score what an image and its best class typically do.
    """
    if (labels < 0).all():
        return scores
    rows = np.flatnonzero(labels >= 0)
    rows, sample = rows[np.argsort(labels[rows], kind="stable")], thinned(np.arange(len(features)), 2048)
    labelled, across = Examples(features[rows], labels[rows]), scores(sample)
    guess, typical = across.argmax(1), max(1e-3, float(np.median(across.max(1))))
    order = sample[np.lexsort((np.random.default_rng(0).random(len(sample)), guess))]
    within = (features[order[1:]] * features[order[:-1]]).sum(1)[np.diff(np.sort(guess)) == 0]
    gain, means = typical / max(typical, float(np.quantile(within, 0.75)) if len(within) else 1), unit(labelled.means())

    def both(part: Rows) -> np.ndarray:
        total, alike = (
            scores(part),
            np.maximum(nearest_of_each_class(features[part], labelled), features[part] @ means.T),
        )
        total[:, labelled.classes] = gain * alike
        return total

    return both
