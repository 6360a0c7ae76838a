"""Maps raw labels to classes and builds a `Dataset` from them."""

import collections
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rhotl.config import POLARITY_LABELS
from rhotl.datasets.dataset import Dataset, Examples, convert_column, convert_texts
from rhotl.datasets.label_matching import (
    get_order_polarities,
    get_rating_polarities,
    get_scale_polarities,
    infer_class_ranks,
    infer_polarity_ranks,
    match_labels,
)
from rhotl.errors import RhotlError, require_choice
from rhotl.tabular.labels import (
    NEGATIVE_RANK,
    NEUTRAL_RANK,
    POLARITY_RANKS,
    Label,
    LabelKey,
    collect_label_spellings,
    find_synonyms,
    get_label_key,
    infer_label_order,
    parse_label_order,
    to_python_label,
)
from rhotl.text.detection import is_placeholder
from rhotl.utils.console import format_values

logger = logging.getLogger("rhotl")

# Texts and their labels. A soft label is a mapping from labels to probabilities.
LabelledTexts = tuple[Iterable[Any], Iterable[Any]]
_Row = tuple[str, Mapping[Any, float]]


def make_dataset(
    texts: Iterable[Any],
    labels: Iterable[Any],
    *,
    clauses: LabelledTexts | None = None,
    test: LabelledTexts | None = None,
    label_order: Sequence[object] = (),
    known_labels: Sequence[Label] = (),
    collapse_stars: int | None = None,
) -> Dataset:
    """Builds a dataset. Rows with no label, no text or a placeholder are skipped and counted.

    Args:
        texts: A column of training texts.
        labels: The label of each text, or a mapping from labels to probabilities.
        clauses: Labelled clauses, as (texts, labels).
        test: Labelled test texts, as (texts, labels).
        label_order: The labels from negative to positive.
        known_labels: Fixed classes, in order. By default the classes are inferred from `labels`, or
            from `clauses` if there are no texts.
        collapse_stars: 2 or 3, to replace star ratings with that many polarity classes.

    Returns:
        A dataset with an empty validation split.

    Raises:
        RhotlError: No row is valid, or a label matches no class.
    """
    text_rows = _filter_valid_rows(texts, labels, "texts")
    clause_rows = _filter_valid_rows(*(clauses or ((), ())), "clauses")
    test_rows = _filter_valid_rows(*(test or ((), ())), "test texts")
    if collapse_stars is not None:
        require_choice("collapse_stars", collapse_stars, (2, 3))
        if text_rows:
            text_rows = _collapse_ratings(text_rows, collapse_stars, label_order)
        else:
            clause_rows = _collapse_ratings(clause_rows, collapse_stars, label_order)
        if test_rows and _get_collapsed_ranks(test_rows, label_order):
            test_rows = _collapse_ratings(test_rows, collapse_stars, label_order)
    if known_labels:
        text_rows = _drop_neutral_ratings(text_rows, known_labels, label_order)
    if not (text_rows or clause_rows):
        raise RhotlError("No row has both a text and a label; fill in some labels.")
    if known_labels:
        classes = tuple(known_labels)
        ordered = bool(
            parse_label_order(label_order) or infer_label_order(collect_label_spellings(classes))
        )
    else:
        class_order = () if collapse_stars else label_order
        classes, ordered = infer_classes(_iter_labels(text_rows or clause_rows), class_order)
    test_rows = _drop_neutral_ratings(test_rows, classes, label_order)
    if text_rows or known_labels:
        clause_rows = _drop_neutral_ratings(clause_rows, classes, label_order)
        clause_rows = _drop_neutral_clauses(clause_rows, classes)
    train, clause_examples, validation, test_examples = (
        _encode_rows(rows, classes, label_order) for rows in (text_rows, clause_rows, [], test_rows)
    )
    return Dataset(classes, ordered, train, clause_examples, validation, test_examples)


def make_examples(
    texts: Iterable[Any],
    labels: Iterable[Any],
    known_labels: Sequence[Label],
    label_order: Sequence[object] = (),
) -> Examples:
    """Encodes labelled texts in the classes of a saved model.

    Args:
        texts: A column of texts.
        labels: The label of each text.
        known_labels: The model's classes.
        label_order: As for `match_labels`.

    Returns:
        Examples whose targets are `[valid texts, len(known_labels)]`.
    """
    return make_dataset(texts, labels, label_order=label_order, known_labels=known_labels).train


def infer_classes(
    labels: Iterable[object], label_order: Sequence[object] = ()
) -> tuple[tuple[Label, ...], bool]:
    """Infers the classes. Synonyms are one class, unless `label_order` names each of them.

    Args:
        labels: Labels in any spelling.
        label_order: The labels from negative to positive.

    Returns:
        The classes in their most frequent spelling, and whether they are ordered by polarity.
    """
    spellings, order = collect_label_spellings(labels), parse_label_order(label_order)
    candidates, merged = order or list(spellings), dict[LabelKey, Label]()
    for key, label in spellings.items():
        synonyms = [] if key in order else find_synonyms(key, candidates)
        class_key = synonyms[0] if synonyms else key
        merged.setdefault(class_key, spellings.get(class_key, label))
    spellings = merged
    if order:
        if missing := [label for key, label in spellings.items() if key not in order]:
            raise RhotlError(
                f"--label_order omits {format_values(missing)}; name every label, from the "
                "most negative to the most positive."
            )
        return tuple(spellings[key] for key in order if key in spellings), True
    if order := infer_label_order(spellings) or []:
        return tuple(spellings[key] for key in order), True
    words = [label for key, label in spellings.items() if isinstance(key, str)]
    if len(words) < len(spellings):
        raise RhotlError(
            f"The labels mix numbers with {format_values(words)}. Correct those cells, or name "
            "every class with --label_order."
        )
    return tuple(spellings[key] for key in sorted(spellings)), False


def _filter_valid_rows(texts: Iterable[Any], labels: Iterable[Any], split_name: str) -> list[_Row]:
    texts = convert_texts(texts, split_name)
    labels = convert_column(labels, f"labels of the {split_name}")
    if len(texts) != len(labels):
        raise RhotlError(
            f"There are {len(texts)} {split_name} and {len(labels)} labels; give one each."
        )
    rows: list[_Row] = []
    blank_count = unlabelled_count = placeholder_count = 0
    for text, label in zip(texts, labels, strict=True):
        if not text.strip():
            blank_count += 1
        elif is_placeholder(text):
            placeholder_count += 1
        elif isinstance(label, Mapping):
            rows.append((str(text), label))
        elif get_label_key(label) is None:
            unlabelled_count += 1
        else:
            rows.append((str(text), {to_python_label(label): 1.0}))
    if blank_count or unlabelled_count:
        logger.info(
            f"Skipped {split_name}: {unlabelled_count:,} with no label, {blank_count:,} blank."
        )
    if placeholder_count:
        logger.warning(f"Skipped {placeholder_count:,} placeholders among the {split_name}.")
    return rows


def _iter_labels(rows: Iterable[_Row]) -> Iterator[object]:
    return (
        label
        for _, probabilities in rows
        for label, probability in probabilities.items()
        if probability
    )


def _get_collapsed_ranks(rows: list[_Row], label_order: Sequence[object]) -> dict[LabelKey, int]:
    """Returns the polarity of every label in `rows`, or nothing if one is not a rating."""
    spellings, order = collect_label_spellings(_iter_labels(rows)), parse_label_order(label_order)
    ranks = get_order_polarities(spellings, order) if order else get_rating_polarities(spellings)
    if not order:
        ranks |= {
            key: int(np.sign(POLARITY_RANKS[str(key)]))
            for key in spellings
            if key in POLARITY_RANKS
        }
    return ranks if ranks.keys() == spellings.keys() else {}


def _collapse_ratings(
    rows: list[_Row], class_count: int, label_order: Sequence[object]
) -> list[_Row]:
    """Returns `rows` labelled by polarity; with a `class_count` of 2, without the neutral ones."""
    ranks = _get_collapsed_ranks(rows, label_order)
    if rows and not ranks:
        raise RhotlError(
            "--collapse_stars needs ratings from 1 to 5, but the labels are "
            f"{format_values(collect_label_spellings(_iter_labels(rows)).values())}. For another "
            "scale, list all of its values with --label_order, from negative to positive."
        )
    if class_count == 2:
        rows = _drop_neutral_rows(
            rows, ranks, "rows with a neutral rating", ("negative", "positive")
        )
    names: Mapping[Any, str] = {
        key: POLARITY_LABELS[rank - NEGATIVE_RANK] for key, rank in ranks.items()
    }
    collapsed: list[_Row] = []
    for text, probabilities in rows:
        totals: dict[str, float] = collections.defaultdict(float)
        for label, probability in probabilities.items():
            if probability:
                totals[names[get_label_key(label)]] += probability
        collapsed.append((text, totals))
    return collapsed


def _are_all_polar(classes: Sequence[Label]) -> bool:
    return {NEUTRAL_RANK, None}.isdisjoint(infer_class_ranks(classes))


def _drop_neutral_ratings(
    rows: list[_Row], classes: Sequence[Label], label_order: Sequence[object]
) -> list[_Row]:
    """Drops neutral ratings, such as three stars, if no class is neutral."""
    if not _are_all_polar(classes):
        return rows
    ranks = get_scale_polarities(collect_label_spellings(_iter_labels(rows)), classes, label_order)
    polar_rows = _drop_neutral_rows(rows, ranks, "rows with a neutral rating", classes)
    if rows and not polar_rows:
        raise RhotlError(f"Every rating is neutral, and the classes are {format_values(classes)}.")
    return polar_rows


def _drop_neutral_clauses(clauses: list[_Row], classes: Sequence[Label]) -> list[_Row]:
    """Drops neutral clauses if no class is neutral."""
    if not _are_all_polar(classes):
        return clauses
    ranks = infer_polarity_ranks(collect_label_spellings(_iter_labels(clauses)))
    return _drop_neutral_rows(clauses, ranks, "neutral clauses", classes)


def _drop_neutral_rows(
    rows: list[_Row], ranks: Mapping[LabelKey, int], description: str, classes: Sequence[Label]
) -> list[_Row]:
    neutral_keys = {key for key, rank in ranks.items() if rank == NEUTRAL_RANK}
    if not neutral_keys:
        return rows
    polar_rows: list[_Row] = [
        (
            text,
            {
                label: probability
                for label, probability in probabilities.items()
                if get_label_key(label) not in neutral_keys
            },
        )
        for text, probabilities in rows
        if get_label_key(max(probabilities, key=probabilities.__getitem__)) not in neutral_keys
    ]
    if skipped_count := len(rows) - len(polar_rows):
        logger.warning(
            f"Skipped {skipped_count:,} {description}: the classes are {format_values(classes)}."
        )
    return polar_rows


def _encode_rows(rows: list[_Row], classes: Sequence[Label], order: Sequence[object]) -> Examples:
    class_indices: Mapping[Any, int] = match_labels(_iter_labels(rows), classes, order)
    targets = np.zeros((len(rows), len(classes)), np.float32)
    for row, (_, probabilities) in enumerate(rows):
        for label, probability in probabilities.items():
            if probability:
                targets[row, class_indices[get_label_key(label)]] += probability
    return Examples([text for text, _ in rows], targets / targets.sum(axis=1, keepdims=True))
