"""Reads each row's label from a label column, a correction or `p_<label>` columns."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rhotl.config import NEUTRAL_BAND, POLARITY_LABELS
from rhotl.datasets.label_matching import infer_polarity_ranks
from rhotl.errors import RhotlError
from rhotl.tabular.column_types import PREDICTED_LABEL_COLUMN, normalize_column_name
from rhotl.tabular.labels import (
    NEGATIVE_RANK,
    NEUTRAL_RANK,
    POSITIVE_RANK,
    get_label_key,
    to_python_label,
)
from rhotl.tabular.schema import (
    PROBABILITY_PREFIX,
    VOTE_COUNT_COLUMN,
    find_column,
    find_label_column,
    make_column_error,
)
from rhotl.tabular.table import LabelColumnOptions, Row, Table, TableOptions, format_cell
from rhotl.utils.console import format_values

logger = logging.getLogger("rhotl")

SoftLabel = dict[Any, float]
_SUM_TOLERANCE = 0.03  # For probabilities rounded to two decimals.

VOTE_SCORES = np.array([0.0, 0.5, 1.0])  # Of `POLARITY_LABELS`.
# Annotation files store rounded fractions. Means of under 100 votes differ by more than this.
_VOTE_TOLERANCE = 5e-4


def read_labels(table: Table, rows: Sequence[Row], options: LabelColumnOptions) -> list[Any] | None:
    """Reads the label of each row.

    Args:
        table: The table that `rows` come from.
        rows: Its data rows.
        options: Only `TableOptions` can select soft labels or predictions instead of labels.

    Returns:
        A label, a `SoftLabel` or None for each row; None if no column contains labels.
    """
    training = options if isinstance(options, TableOptions) else None
    label_index = find_label_column(table, options.label_column)
    prediction_index = find_column(
        table, "label_column", None, [frozenset([normalize_column_name(PREDICTED_LABEL_COLUMN)])]
    )
    probability_columns = {
        column: parse_label_cell(name.strip()[len(PROBABILITY_PREFIX) :])
        for column, name in enumerate(table.columns)
        if name.strip().lower().startswith(PROBABILITY_PREFIX)
    }
    soft_labels = [_parse_soft_label(row, probability_columns) for row in rows]
    if label_index is None and not any(soft_labels):
        return None
    labels = [None if label_index is None else parse_label_cell(row[label_index]) for row in rows]
    if label_index is not None:
        logger.info(f"{table.name}: labels are in the column {table.columns[label_index]!r}.")
        if label_index == prediction_index and not training:
            logger.warning(
                "Those are a model's predictions: scores count only if you checked them."
            )
    if prediction_index is not None and prediction_index != label_index:
        predictions = [parse_label_cell(row[prediction_index]) for row in rows]
        if not (options.label_column or (training and training.keep_predictions)):
            _check_corrections(table, labels, predictions, soft_labels)
        if training:
            labels = _merge_predictions(labels, predictions, training.keep_predictions)
    if label_index is None or (training and training.soft_labels):
        _validate_soft_labels(table, rows, probability_columns, soft_labels)
        if prediction_index is not None:  # A cleared prediction, or an unreviewed row.
            soft_labels = [
                None if label is None else soft_label
                for label, soft_label in zip(labels, soft_labels, strict=True)
            ]
        return _select_soft_or_corrected_labels(
            labels, soft_labels, has_votes=VOTE_COUNT_COLUMN in table.columns
        )
    if training and any(soft_labels):
        logger.info("The p_ columns are not used; pass --soft_labels to learn from them.")
    return labels


def parse_label_cell(cell: object) -> Any:
    """Parses a label cell.

    Args:
        cell: A value of any type.

    Returns:
        The label, or None for a blank. The text `1` is the number 1, as in a workbook.
    """
    if isinstance(cell, list) and len(cell) <= 1:  # As annotation tools export a label.
        cell = cell[0] if cell else None
    if get_label_key(cell) is None:
        return None
    label = to_python_label(cell)
    if isinstance(label, str) and isinstance(number := get_label_key(label), float):
        digits = label.replace(",", ".")
        return next((value for value in (int(number), number) if str(value) == digits), label)
    return label


def aggregate_votes(vote_fractions: np.ndarray) -> np.ndarray:
    """Aggregates votes by their mean score, which is neutral inside `NEUTRAL_BAND`.

    Args:
        vote_fractions: The fraction of votes for each of `POLARITY_LABELS`, `[texts, 3]`.

    Returns:
        Indices into `POLARITY_LABELS`, `[texts]`.
    """
    mean = vote_fractions @ VOTE_SCORES
    lower, upper = NEUTRAL_BAND
    return (mean > lower + _VOTE_TOLERANCE).astype(int) + (mean >= upper - _VOTE_TOLERANCE)


def aggregate_soft_label(soft_label: Mapping[Any, float]) -> str:
    """Aggregates one row's `p_<label>` cells, as `aggregate_votes` does.

    Args:
        soft_label: The probability of each label.

    Returns:
        One of `POLARITY_LABELS`.
    """
    by_key = {
        key: probability
        for name, probability in soft_label.items()
        if (key := get_label_key(name)) is not None
    }
    by_rank = {rank: by_key[key] for key, rank in infer_polarity_ranks(by_key).items()}
    row = np.array(
        [by_rank.get(rank, 0.0) for rank in (NEGATIVE_RANK, NEUTRAL_RANK, POSITIVE_RANK)]
    )
    return POLARITY_LABELS[aggregate_votes(row)]


def _parse_soft_label(row: Row, columns: Mapping[int, Any]) -> SoftLabel | None:
    """Returns the probabilities in `row`, or None if they are not a distribution."""
    try:
        soft_label = {
            label: float(format_cell(row[column]).strip().replace(",", ".") or 0)
            for column, label in columns.items()
        }
    except ValueError:
        return None
    sums_to_one = math.isclose(sum(soft_label.values()), 1, abs_tol=_SUM_TOLERANCE)
    return (
        soft_label
        if len(soft_label) > 1 and sums_to_one and min(soft_label.values()) >= 0
        else None
    )


def _validate_soft_labels(
    table: Table,
    rows: Sequence[Row],
    columns: Mapping[int, Any],
    soft_labels: Sequence[SoftLabel | None],
) -> None:
    if len(columns) < 2:
        raise RhotlError(f"{table.name} has no p_<label> columns; leave out --soft_labels.")
    for row_number, (row, soft_label) in enumerate(zip(rows, soft_labels, strict=True), 1):
        cells = [row[column] for column in columns]
        if soft_label is None and any(get_label_key(cell) is not None for cell in cells):
            raise RhotlError(
                f"{table.name}, row {row_number} below the header: the p_ columns hold "
                f"{format_values(cells)}. They must be probabilities that add up to 1."
            )


def _is_argmax(label: object, soft_label: SoftLabel) -> bool:
    maximum = max(soft_label.values())
    return any(
        get_label_key(name) == get_label_key(label)
        for name, p in soft_label.items()
        if p == maximum
    )


def _check_corrections(
    table: Table,
    labels: Sequence[Any],
    predictions: Sequence[Any],
    soft_labels: Sequence[SoftLabel | None],
) -> None:
    correction_count = sum(
        get_label_key(prediction) not in (None, get_label_key(label))
        and not _is_argmax(prediction, soft_label)
        for label, prediction, soft_label in zip(labels, predictions, soft_labels, strict=True)
        if soft_label
    )
    if correction_count:
        problem = (
            f"has a column of labels, but {PREDICTED_LABEL_COLUMN} was corrected in "
            f"{correction_count:,} rows"
        )
        raise make_column_error(table, "label_column", problem)


def _merge_predictions(
    labels: list[Any], predictions: Sequence[Any], keep_predictions: bool
) -> list[Any]:
    pairs = list(zip(labels, predictions, strict=True))
    if keep_predictions:
        return [prediction if label is None else label for label, prediction in pairs]
    if unlabelled_count := sum(
        label is None and prediction is not None for label, prediction in pairs
    ):
        logger.info(
            f"{unlabelled_count:,} rows have only a {PREDICTED_LABEL_COLUMN}. If you checked "
            "them and they are right, pass --keep_predictions to use them too."
        )
    return labels


def _select_soft_or_corrected_labels(
    labels: Sequence[Any], soft_labels: Sequence[SoftLabel | None], has_votes: bool
) -> list[Any]:
    """Returns each soft label, or the hard label if it differs: an annotator corrected it."""

    def is_consistent(label: object, soft_label: SoftLabel) -> bool:
        if label is None:
            return True
        if has_votes:
            return get_label_key(label) == get_label_key(aggregate_soft_label(soft_label))
        return _is_argmax(label, soft_label)

    selected = [
        soft_label if soft_label and is_consistent(label, soft_label) else label
        for label, soft_label in zip(labels, soft_labels, strict=True)
    ]
    soft_count = sum(isinstance(label, dict) for label in selected)
    hard_count = len(selected) - soft_count - selected.count(None)
    logger.info(
        f"Using the p_ columns in {soft_count:,} rows, and a corrected label in {hard_count:,}."
    )
    return selected
