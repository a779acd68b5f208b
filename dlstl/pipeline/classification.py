"""The ways in which `transduce` arrives at each image's probabilities. Ready embeddings need no torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlstl.data.samplers import rank_in_group
from dlstl.data.table import Data
from dlstl.errors import InputError
from dlstl.graph.features import centre, unit
from dlstl.inference.examples import name_examples, names_to_read
from dlstl.inference.features import Features
from dlstl.pseudo_labels.alignment import Examples
from dlstl.pseudo_labels.frozen import fit_frozen, nearest_example
from dlstl.pseudo_labels.graph_labels import GraphLabels, from_labels_alone, on_graph, votes_of
from dlstl.pseudo_labels.predicted import Decisions, Predicted


@dataclass(frozen=True)
class Classified:
    predicted: Predicted
    decisions: Decisions
    search: str | None = None
    baseline: np.ndarray | None = None  # the nearest example's guesses
    calibrated: bool = True


@dataclass(frozen=True)
class Classification:
    features: Features
    rows: Data
    classes: Sequence[str]
    labels: np.ndarray  # a class for each row that the user labelled, or else -1
    settings: GraphLabels
    solver: str
    closed: bool

    def from_examples(self, source: Data | None, names: Sequence[str]) -> Classified:
        """By the default method, or by the source's k-NN vote if another solver was chosen."""
        features, device, examples = self.features, self.features.device, []
        if source is None:
            target = unit(features.of(self.rows))
        else:
            known, target = map(unit, features.of_both(source, self.rows, source=True))
            examples.append(Examples(known, source.codes("label", self.classes)))
        if names := names_to_read(names, source.distinct("label") if source else (), features.predictor):
            assert features.predictor is not None
            examples.append(name_examples(names, self.classes, features.predictor))
        baseline = nearest_example(examples[0], target, device)
        if self.solver == "propagate":
            return replace(self._fitted(examples, target), baseline=baseline)
        prepare = centre if self.settings.centre else unit
        voters, target = replace(examples[0], features=prepare(examples[0].features)), prepare(target)
        votes = votes_of(voters, target, len(self.classes), self.settings.voters, device)
        return replace(self._on_graph(Predicted(target, votes)), baseline=baseline, calibrated=False)

    def from_run(self) -> Classified:
        predictor = self.features.predictor
        assert predictor is not None
        predicted = predictor(self.rows)
        predicted = predicted.closed() if self.closed else predicted
        remembers, adds = predictor.model.spec.head == "memory", len(self.classes) > len(predictor.model.spec.classes)
        way = replace(self, labels=np.where(self.labels >= 0, self.labels, predictor.given_labels(predicted)))
        if (self.labels >= 0).any() and (adds or (remembers and self.solver == "propagate")):
            result = way._with_labels(predicted)
        elif self.solver == "vote" or (remembers and self.solver == "propagate"):  # its memory holds the graph's work
            result = Classified(predicted, predicted.decide(self.settings.reliable))
        else:
            result = way._on_graph(predicted)
        return replace(result, decisions=result.decisions.with_labels(way.labels), calibrated=predictor.calibrated)

    def from_labels(self) -> Classified:
        if len(self.classes) < 2:
            raise InputError(
                "There is nothing to label from. Give --source, --classes, a RUN, or --labels of two classes."
            )
        features = (centre if self.settings.centre else unit)(self.features.of(self.rows))
        found = from_labels_alone(
            features, self.labels, len(self.classes), self.settings, self.solver, self.features.device
        )
        return Classified(*found, calibrated=False)

    def _on_graph(self, predicted: Predicted) -> Classified:
        return Classified(*on_graph(predicted, self.labels, self.settings, self.solver, self.features.device))

    def _fitted(self, examples: list[Examples], target: np.ndarray) -> Classified:
        options = {"closed": self.closed, "device": self.features.device}
        fitted = fit_frozen(examples, target, self.labels, len(self.classes), self.settings.align, **options)  # type: ignore[arg-type]
        return Classified(
            fitted.predicted, fitted.predicted.decide(self.settings.reliable), fitted.found.neighbours.search
        )

    def _with_labels(self, predicted: Predicted) -> Classified:
        """The run's surest images of each class stand in for its source, unless they lie nearer to a contrary label."""
        decisions, features, given = predicted.decide(), predicted.features, self.labels >= 0
        guess = decisions.with_labels(self.labels).guess
        sure = (decisions.group < 0) & (rank_in_group(guess, -decisions.confidence) < np.bincount(guess)[guess] * 0.7)
        corrected = given & (guess != decisions.guess)
        if corrected.any() and sure.any():
            means = Examples(features[sure | given], guess[sure | given])
            rivals = Examples(
                np.vstack([unit(means.means()), features[corrected]]), np.r_[means.classes, guess[corrected]]
            )
            sure &= nearest_example(rivals, features, self.features.device) == guess
        return self._fitted([Examples(features[sure | given], guess[sure | given])], features)
