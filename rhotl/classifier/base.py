"""The `Classifier` interface and its result types.

Spans in an explanation index the original text: `text[start:end]`.
"""

import abc
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from etils import epath

from rhotl import metrics
from rhotl.classifier.serialization import SerializedModel, save_model
from rhotl.config import MAX_CHARACTERS, Config
from rhotl.datasets.dataset import Examples, convert_texts
from rhotl.errors import RhotlError
from rhotl.tabular.labels import Label
from rhotl.text.detection import detect_text_languages, is_placeholder
from rhotl.utils.iteration import factorize_items, iter_chunks

if TYPE_CHECKING:
    from rhotl.aspects.extraction import Aspect, TopicsLike
    from rhotl.aspects.opinions import RoutedTexts

logger = logging.getLogger("rhotl")

EXPLANATION_CHUNK_CHARACTERS = 100_000


@dataclasses.dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int
    cue: str  # As listed: positive, negative, negation, suppositive, interrogative or other.
    part_of_speech: str
    attention: float  # Sums to 1 over a clause.
    flip_probability: float  # 1 - σ1: that context has changed the listed polarity.


@dataclasses.dataclass(frozen=True)
class Clause:
    text: str
    start: int
    end: int
    label: Label
    probabilities: dict[Label, float]
    # From 0 (negative) to 1 (positive). Where the classes have no known order, it is the clause's
    # probability of the text's label.
    score: float
    weight: float  # The clause's attention; sums to 1 over a text.
    words: list[Word]


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A text whose status is not "ok" has no label, probabilities or clauses."""

    text: str
    status: str
    label: Label | None = None
    probabilities: dict[Label, float] = dataclasses.field(default_factory=dict)
    clauses: list[Clause] = dataclasses.field(default_factory=list)


class Predictions(NamedTuple):
    """A "blank", "too_long", "placeholder" or "unknown" text has None and a row of NaN."""

    labels: list[Label | None]
    probabilities: np.ndarray
    statuses: list[str]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier(abc.ABC):
    """A fitted model. It never changes, so threads may share it."""

    config: Config
    labels: tuple[Label, ...]
    ordered: bool  # Whether `labels` runs from most negative to most positive.

    def predict(self, texts: Iterable[str | None]) -> list[Label | None]:
        """Predicts labels.

        Args:
            texts: A list or column of texts.

        Returns:
            A label for each text, or None where its status is not "ok".
        """
        return self.classify(texts).labels

    def predict_proba(self, texts: Iterable[str | None]) -> np.ndarray:
        """Predicts calibrated probabilities.

        Args:
            texts: A list or column of texts.

        Returns:
            `[texts, classes]` in the order of `labels`; NaN where `predict` gives None.
        """
        return self.classify(texts).probabilities

    def classify(self, texts: Iterable[str | None]) -> Predictions:
        """Predicts labels, probabilities and statuses in one pass.

        Args:
            texts: A list or column of texts.

        Returns:
            One entry or row of each for each text.
        """
        index_array, distinct_texts = factorize_items(convert_texts(texts))
        indices = index_array.tolist()
        labels, probabilities, statuses = self._classify_distinct(distinct_texts)
        return Predictions(
            [labels[index] for index in indices],
            probabilities[index_array],
            [statuses[index] for index in indices],
        )

    def _classify_distinct(self, strings: Sequence[str]) -> Predictions:
        statuses = get_text_statuses(strings, self.config.language)
        rows = [row for row, status in enumerate(statuses) if status == "ok"]
        probabilities = np.full((len(strings), len(self.labels)), np.nan)
        if rows:
            probabilities[rows] = self._compute_probabilities([strings[row] for row in rows])
        labels: list[Label | None] = [self.labels[i] for i in probabilities.argmax(axis=1).tolist()]
        for row in np.flatnonzero(np.isnan(probabilities[:, 0])):
            labels[row] = None
            if statuses[row] == "ok":
                statuses[row] = "unknown"
        return Predictions(labels, probabilities, statuses)

    def evaluate(self, examples: Examples) -> dict[str, Any]:
        """Returns `compute_metrics` on the `examples` that are not placeholders."""
        _, probabilities, statuses = self.classify(examples.texts)
        is_review = np.array(statuses) != "placeholder"
        if not is_review.any():
            raise RhotlError("Every text to evaluate on is a placeholder; pass real reviews.")
        if skipped_count := int((~is_review).sum()):
            logger.info(f"Skipped {skipped_count:,} placeholders in the evaluation.")
        return metrics.compute_metrics(
            examples.classes[is_review], probabilities[is_review], self.labels
        )

    def explain(self, text: str) -> Explanation:
        """Explains one prediction.

        Args:
            text: The text.

        Returns:
            Its label, and the scores and attention of its clauses and words.
        """
        if not isinstance(text, str | None):
            raise RhotlError("explain takes one string; for a list, use explain_all.")
        return self.explain_all([text])[0]

    def explain_all(self, texts: Iterable[str | None]) -> list[Explanation]:
        """Returns `explain` of each of `texts`, computed in batches."""
        raise RhotlError(
            f"A {self.config.model} model has no clauses or attention to show; "
            "train with --model=two_level for explanations."
        )

    def extract_aspects(
        self, texts: Iterable[str | None], topics: "TopicsLike | None" = None
    ) -> "list[list[Aspect]]":
        """Finds what each text praises or complains about. It needs a two-level model.

        Args:
            texts: Raw texts.
            topics: A dict from topic names to lists of phrases, or the result of
                `rhotl.discover_topics` or `rhotl.read_topics`. By default, common review topics.

        Returns:
            The aspects of each text, in text order; none for a text whose status is not "ok".
        """
        from rhotl.aspects.extraction import extract_review_aspects  # Deferred: it imports JAX.

        return [review.aspects for review in extract_review_aspects(self, texts, topics)]

    def route_aspect_texts(self, texts: Sequence[str]) -> "RoutedTexts":
        """Implements `rhotl.aspects.opinions.AspectModel`."""
        raise RhotlError(
            "Aspects need clause scores, which baselines, flat and custom networks lack; "
            "train with --model=two_level, or use the shipped models."
        )

    def warm_up(self) -> None:
        """Loads the tokenizers and compiles every shape, so that later calls have low latency."""
        self.predict(["好", "good", "très bon"])

    def save(self, path: epath.PathLike, overwrite: bool = False) -> None:
        """Saves the model atomically, for `rhotl.load`.

        Args:
            path: A local or gs:// directory.
            overwrite: Whether to replace an existing model.
        """
        save_model(path, self.serialize(), overwrite)

    def serialize(self) -> SerializedModel:
        documents, arrays = self._collect_state()
        return SerializedModel(self.config, self.labels, self.ordered, documents, arrays)

    def __repr__(self) -> str:
        return f"<rhotl {self.config.model} model, {self.config.language}, labels {self.labels}>"

    @classmethod
    @abc.abstractmethod
    def deserialize(cls, contents: SerializedModel) -> Self: ...

    @abc.abstractmethod
    def _collect_state(self) -> tuple[Mapping[str, Any], Mapping[str, np.ndarray]]:
        """JSON documents and arrays to save, by name."""

    @abc.abstractmethod
    def _compute_probabilities(self, texts: Sequence[str]) -> np.ndarray:
        """For texts that are not blank or over-long. NaN where nothing in a text is known."""


def get_text_status(text: str) -> str:
    """Returns the status that `text` has for every model."""
    if len(text) > MAX_CHARACTERS:
        return "too_long"
    if not text or text.isspace():
        return "blank"
    return "placeholder" if is_placeholder(text) else "ok"


def get_text_statuses(texts: Sequence[str], language: str | None) -> list[str]:
    """Returns `get_text_status` of each text, or "unknown" for a text that is not in `language`."""
    statuses = [get_text_status(text) for text in texts]
    if language is None:  # The classifier routes texts by language itself.
        return statuses
    rows = [row for row, status in enumerate(statuses) if status == "ok"]
    text_languages = detect_text_languages([texts[row] for row in rows])
    for row, text_language in zip(rows, text_languages, strict=True):
        if text_language not in (language, None):
            statuses[row] = "unknown"
    return statuses


def stream_explanations(model: Classifier, texts: Iterable[str]) -> Iterator[Explanation]:
    """As `model.explain_all`, holding only a chunk at a time."""
    for chunk in iter_chunks(texts, EXPLANATION_CHUNK_CHARACTERS):
        yield from model.explain_all(chunk)
