"""Extracts each review's opinions as `Aspect` records, with spans into the original text."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rhotl.aspects.opinions import (
    CHUNK_CHARACTERS,
    AspectModel,
    OpinionBatch,
    find_opinions,
    get_class_polarities,
)
from rhotl.aspects.topics import Topics, load_builtin_topics
from rhotl.datasets.dataset import convert_texts
from rhotl.errors import RhotlError
from rhotl.tabular.labels import Label
from rhotl.utils.iteration import iter_chunks

TopicsLike = Topics | Mapping[str, Iterable[str]]


@dataclasses.dataclass(frozen=True, slots=True)
class Aspect:
    """One opinion of a text.

    Attributes:
        term: what the opinion is about, `text[start:end]`. It is None, like `start` and `end`, for
            an implicit aspect, such as the price in "far too expensive".
        topic: the name of the topic, or None for a term that no topic lists.
        label: one of the model's labels.
        score: from 0 (negative) to 1 (positive).
        clause: `text[clause_start:clause_end]`.
    """

    term: str | None
    start: int | None
    end: int | None
    topic: str | None
    label: Label
    score: float
    clause: str
    clause_start: int
    clause_end: int


class ReviewAspects(NamedTuple):
    """`status` and `label` are those of `classify`. Only an "ok" text has the other fields."""

    status: str
    label: Label | None
    language: str | None
    aspects: list[Aspect]


def extract_review_aspects(
    model: AspectModel, texts: Iterable[str | None], topics: TopicsLike | None = None
) -> list[ReviewAspects]:
    """Classifies texts and extracts their aspects. No text's result depends on another text.

    Args:
        model: a two-level model with ordered labels.
        texts: raw texts.
        topics: these replace the common review topics of each text's language.

    Returns:
        The status, label and aspects of each text.
    """
    if isinstance(topics, Mapping):
        topics = Topics.from_mapping(topics)
    if not isinstance(topics, Topics | None):
        raise RhotlError(
            f"topics is a {type(topics).__name__}; pass a dict from names to lists of phrases, "
            "or the result of rhotl.read_topics(path)."
        )
    strings = convert_texts(texts)
    statuses, routes = model.route_aspect_texts(strings)
    statuses = ["unknown" if status == "ok" else status for status in statuses]
    results = [ReviewAspects(status, None, None, []) for status in statuses]
    for language_model, rows in routes:
        language = str(language_model.config.language)
        language_topics = topics or load_builtin_topics(language)
        for chunk_rows in iter_chunks(rows, CHUNK_CHARACTERS, lambda row: len(strings[row])):
            chunk = [strings[row] for row in chunk_rows]
            batch = find_opinions(language_model, chunk, language_topics)
            aspects = _make_aspects(batch, chunk, language_topics, model.labels)
            classes = batch.text_probabilities.argmax(axis=1).tolist()
            for index in np.flatnonzero(~np.isnan(batch.text_probabilities[:, 0])).tolist():
                label = model.labels[classes[index]]
                results[chunk_rows[index]] = ReviewAspects("ok", label, language, aspects[index])
    return results


def require_aspect_model(model: AspectModel) -> None:
    """Raises `RhotlError` unless `model` scores clauses from negative to positive."""
    model.route_aspect_texts([])


def warm_up_aspects(model: AspectModel) -> None:
    """Loads and compiles all that `model.extract_aspects` needs beyond `model.warm_up`."""
    texts = ["好", "good"]
    for language_model, _ in model.route_aspect_texts(texts)[1]:
        language_model.tagger.warm_up()
    extract_review_aspects(model, texts)


def _make_aspects(
    batch: OpinionBatch, texts: Sequence[str], topics: Topics, labels: Sequence[Label]
) -> list[list[Aspect]]:
    tokenized, opinions = batch.tagged.tokenized, batch.opinions
    segmented, clauses = tokenized.segmented, opinions.clause_indices
    rows, term_spans = segmented.locate_spans(
        np.column_stack(
            [
                tokenized.token_starts[opinions.token_starts],
                tokenized.token_ends[opinions.token_ends - 1],
            ]
        )
    )
    clause_starts, clause_ends = segmented.clause_spans.T
    _, clause_spans = segmented.locate_spans(
        np.column_stack([clause_starts[clauses], clause_ends[clauses + batch.is_heading[clauses]]])
    )
    columns = (
        rows.tolist(),
        term_spans.tolist(),
        clause_spans.tolist(),
        opinions.is_explicit.tolist(),
        opinions.topic_indices.tolist(),
        _choose_classes(batch.polarities, batch.clause_probabilities[clauses]).tolist(),
        (batch.polarities @ [0, 0.5, 1]).clip(0, 1).tolist(),
    )
    names, aspects = [*topics.names, None], [[] for _ in texts]  # type: ignore[var-annotated]
    for row, span, clause_span, is_explicit, topic, label, score in zip(*columns, strict=True):
        text, (start, end) = texts[row], span if is_explicit else (None, None)
        term, clause = text[start:end] if is_explicit else None, text[slice(*clause_span)]
        aspects[row].append(
            Aspect(term, start, end, names[topic], labels[label], score, clause, *clause_span)
        )
    return aspects


def _choose_classes(polarities: np.ndarray, clause_probabilities: np.ndarray) -> np.ndarray:
    """The opinion selects the polarity, and its clause the class within it: 1 or 2 stars."""
    class_polarities = get_class_polarities(clause_probabilities.shape[1])
    chosen = class_polarities[polarities[:, class_polarities].argmax(axis=1)]
    return np.where(class_polarities == chosen[:, None], clause_probabilities, -1).argmax(axis=1)
