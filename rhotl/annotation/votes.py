"""Reads several annotators' votes, merges them and measures their agreement."""

import dataclasses
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from rhotl.config import POLARITY_LABELS
from rhotl.datasets.label_columns import VOTE_SCORES, aggregate_votes
from rhotl.datasets.label_matching import match_labels
from rhotl.errors import RhotlError
from rhotl.tabular.column_types import CLAUSE_COLUMN_NAMES
from rhotl.tabular.labels import get_label_key
from rhotl.tabular.readers import open_table
from rhotl.tabular.schema import (
    PROBABILITY_PREFIX,
    VOTE_COUNT_COLUMN,
    find_column,
    find_label_column,
    find_text_column,
    make_missing_label_error,
)
from rhotl.tabular.table import LabelColumnOptions, Row, format_cell
from rhotl.tabular.writers import write_table
from rhotl.text.normalization import normalize_text
from rhotl.utils.console import sanitize_text
from rhotl.utils.iteration import enumerate_occurrences

NO_VOTE = -1

_MAX_DISPLAYED_DISPUTES = 10


@dataclasses.dataclass(frozen=True)
class Votes:
    """The label that each annotator gave to each text."""

    texts: list[str]
    annotators: list[str]
    choices: np.ndarray  # int[texts, annotators]: an index into `POLARITY_LABELS`, or `NO_VOTE`.

    @property
    def counts(self) -> np.ndarray:
        """`int[texts, classes]`: the number of votes for each class."""
        return (self.choices[:, :, None] == np.arange(len(POLARITY_LABELS))).sum(axis=1)


def read_votes(
    paths: Sequence[epath.PathLike],
    options: LabelColumnOptions,
    vote_columns: Sequence[str] = (),
    label_order: Sequence[object] = (),
) -> Votes:
    """Reads several annotators' labels. Rows are matched by text, in any order.

    Args:
        paths: Annotation files; each is one annotator unless `vote_columns` is given.
        options: How to read `paths`.
        vote_columns: One label column per annotator, for files that annotators share.
        label_order: The files' labels for negative, neutral and positive, if not recognized.

    Returns:
        The votes on every text of any file.
    """
    texts: dict[tuple[str, int], str] = {}
    labels_by_annotator: dict[str, dict[tuple[str, int], Any]] = {}
    stems = [pathlib.PurePath(str(path)).stem for path in paths]
    for path, stem in zip(paths, stems, strict=True):
        source_name = stem if stems.count(stem) == 1 else str(path)
        with open_table(path, options) as table:
            text_index = find_text_column(table, options.text_column, CLAUSE_COLUMN_NAMES)
            column_indices = {
                f"{source_name}_{name}" if len(paths) > 1 else name: find_column(
                    table, "vote_column", name, ()
                )
                for name in vote_columns
            } or {source_name: find_label_column(table, options.label_column)}
            rows = [row for row in table.iter_rows() if format_cell(row[text_index]).strip()]
        table_texts = [format_cell(row[text_index]) for row in rows]
        keys = _make_row_keys(table_texts)
        for key, text in zip(keys, table_texts, strict=True):
            texts.setdefault(key, text)
        for annotator, column_index in column_indices.items():
            if column_index is None:
                raise make_missing_label_error(table)
            if annotator in labels_by_annotator:
                raise RhotlError(f"{path} is given twice; give each annotator's file once.")
            labels_by_annotator[annotator] = {
                key: row[column_index] for key, row in zip(keys, rows, strict=True)
            }
    if len(labels_by_annotator) < 2:
        raise RhotlError(
            "Votes need two annotators or more: give a file for each, or one file and a "
            "--vote_column for each."
        )
    labels = [[by_key.get(key) for by_key in labels_by_annotator.values()] for key in texts]
    classes: dict[Any, int] = match_labels(
        (label for row in labels for label in row), POLARITY_LABELS, label_order
    )
    if not classes:
        raise RhotlError("No row has a label yet; fill in 0, 0.5 or 1 beside the texts.")
    choices = [[classes.get(get_label_key(label), NO_VOTE) for label in row] for row in labels]
    return Votes(list(texts.values()), list(labels_by_annotator), np.array(choices))


def write_votes(votes: Votes, output: epath.PathLike, overwrite: bool = False) -> None:
    """Writes each text's aggregated label, vote fractions and individual votes.

    Args:
        votes: As returned by `read_votes`.
        output: The table to write.
        overwrite: Whether to replace an existing `output`.
    """
    fraction_columns = [PROBABILITY_PREFIX + name for name in POLARITY_LABELS]
    vote_columns = [f"vote_{annotator}" for annotator in votes.annotators]
    columns = ["text", "label", *fraction_columns, VOTE_COUNT_COLUMN, "disputed", *vote_columns]
    write_table(output, columns, _iter_rows(votes), overwrite)


def format_agreement(votes: Votes) -> str:
    """Summarizes inter-annotator agreement.

    Args:
        votes: As returned by `read_votes`.

    Returns:
        Lines with vote counts, Krippendorff's alpha and the most disputed texts.
    """
    counts = votes.counts
    totals, disagreement = counts.sum(axis=1), _compute_disagreement(counts)
    lines = [
        f"{len(votes.annotators)} annotators, {len(votes.texts):,} texts: "
        f"{(totals > 1).sum():,} with several votes, {(totals == 1).sum():,} with one, "
        f"{(totals == 0).sum():,} with none."
    ]
    interval = compute_krippendorff_alpha(counts, compute_interval_distances(VOTE_SCORES))
    nominal = compute_krippendorff_alpha(counts, compute_nominal_distances(VOTE_SCORES))
    if interval is None:
        lines.append("Krippendorff's alpha is undefined: it needs shared texts and varied labels.")
    else:
        lines.append(f"Krippendorff's alpha: {interval:.3f} (interval), {nominal:.3f} (nominal).")
    lines.append(f"Disputed: {np.count_nonzero(disagreement):,} texts.")
    for row in np.argsort(-disagreement, kind="stable")[
        : min(_MAX_DISPLAYED_DISPUTES, np.count_nonzero(disagreement))
    ]:
        vote_summary = ", ".join(
            f"{count} {name}"
            for count, name in zip(counts[row], POLARITY_LABELS, strict=True)
            if count
        )
        lines.append(
            f"  row {row + 2} ({vote_summary}): {sanitize_text(votes.texts[row].strip()):.60}"
        )
    return "\n".join(lines)


def compute_krippendorff_alpha(counts: np.ndarray, distances: np.ndarray) -> float | None:
    """Computes `1 - observed disagreement / expected disagreement`.

    Args:
        counts: `[texts, values]`, the number of annotators who chose each value.
        distances: `[values, values]`, the distance between each pair of values.

    Returns:
        Alpha, or None if no text has two votes or all paired votes are equal.
    """
    paired = counts[counts.sum(axis=1) > 1].astype(float)
    totals = paired.sum(axis=0)
    expected = totals @ distances @ totals
    if not expected:
        return None
    observed = (sum_pair_distances(paired, distances) / (paired.sum(axis=1) - 1)).sum()
    return float(1 - observed * (totals.sum() - 1) / expected)


def sum_pair_distances(counts: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Sums the distances between each text's votes, over all ordered pairs.

    Args:
        counts: `[texts, values]`, the number of annotators who chose each value.
        distances: `[values, values]`, the distance between each pair of values.

    Returns:
        `[texts]`.
    """
    return np.einsum("tc,ck,tk->t", counts, distances, counts)


def compute_nominal_distances(values: np.ndarray) -> np.ndarray:
    """Computes Krippendorff's nominal metric.

    Args:
        values: `[values]`.

    Returns:
        `[values, values]`: 0 for equal values, otherwise 1.
    """
    return (values[:, None] != values).astype(float)


def compute_interval_distances(values: np.ndarray) -> np.ndarray:
    """Computes Krippendorff's interval metric.

    Args:
        values: `[values]`.

    Returns:
        `[values, values]`: squared differences.
    """
    return (values[:, None] - values) ** 2


def _make_row_keys(texts: Sequence[str]) -> list[tuple[str, int]]:
    """Keys each text by its normalized form and its occurrence number, to separate duplicates."""
    # Spreadsheets change line breaks, and drop the apostrophe that escapes a formula.
    keys = (" ".join(normalize_text(text).split()).lstrip("'") for text in texts)
    return list(enumerate_occurrences(keys))


def _compute_disagreement(counts: np.ndarray) -> np.ndarray:
    """Returns `[texts]`, proportional to the variance of each text's vote scores."""
    pairs = sum_pair_distances(counts, compute_interval_distances(VOTE_SCORES))
    return pairs / np.maximum(counts.sum(axis=1), 1) ** 2


def _iter_rows(votes: Votes) -> Iterator[Row]:
    for text, counts, choices in zip(votes.texts, votes.counts, votes.choices, strict=True):
        total = int(counts.sum())
        merged: Row = [None] * (1 + len(POLARITY_LABELS))
        if total:
            fractions = counts / total
            merged = [POLARITY_LABELS[aggregate_votes(fractions)], *fractions.round(4).tolist()]
        vote_labels = [None if choice == NO_VOTE else POLARITY_LABELS[choice] for choice in choices]
        yield [text, *merged, total, "yes" if counts.max() < total else "no", *vote_labels]
