"""Labels every row of a table, a chunk at a time."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence

from etils import epath

from rhotl.classifier.base import Classifier
from rhotl.classifier.pretrained import load_model
from rhotl.errors import RhotlError
from rhotl.tabular.column_types import PREDICTED_LABEL_COLUMN
from rhotl.tabular.labels import Label
from rhotl.tabular.readers import InputTables, open_inputs
from rhotl.tabular.schema import PROBABILITY_PREFIX, make_unique_column_names
from rhotl.tabular.table import ReadOptions, Row
from rhotl.tabular.writers import check_table_limits, check_table_output, write_table
from rhotl.utils.console import open_progress_bar
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.iteration import iter_chunks

logger = logging.getLogger("rhotl")

_CHUNK_CHARACTERS = 2_000_000
_ROW_OVERHEAD = 100  # So a chunk has up to 20,000 rows, however short their texts.
_DECIMALS = 6


def predict_files(
    model_dir: epath.PathLike | None,
    sources: Sequence[epath.PathLike],
    output: epath.PathLike,
    options: ReadOptions,
    overwrite: bool = False,
) -> None:
    """Writes every row and column of `sources`, plus a label, probabilities and a status.

    Args:
        model_dir: Directory of a saved model; None for the shipped models.
        sources: Input tables; "-" is standard input.
        output: Table to write; "-" is standard output.
        options: How to read `sources`.
        overwrite: Whether to replace an existing `output`.
    """
    check_table_output(output, overwrite)
    classifier = load_model(model_dir)
    with open_inputs(sources, options) as inputs:
        _write_predictions(classifier, inputs, output, overwrite)


def predict_texts(
    model_dir: epath.PathLike | None,
    texts: Sequence[str],
    output: epath.PathLike,
    overwrite: bool = False,
) -> None:
    """Writes a table of `texts` with a label, probabilities and a status for each.

    Args:
        model_dir: Directory of a saved model; None for the shipped models.
        texts: The texts to classify.
        output: Table to write.
        overwrite: Whether to replace an existing `output`.
    """
    check_table_output(output, overwrite)
    _write_predictions(load_model(model_dir), InputTables.from_texts(texts), output, overwrite)


def format_predictions(model_dir: epath.PathLike | None, texts: Sequence[str]) -> list[str]:
    """Classifies texts and formats the predictions for a terminal.

    Args:
        model_dir: Directory of a saved model; None for the shipped models.
        texts: The texts to classify.

    Returns:
        For each text, its label, a tab and the label's probability; or its status in
        parentheses.
    """
    predictions = load_model(model_dir).classify(list(texts))
    rows = zip(predictions.labels, predictions.probabilities, predictions.statuses, strict=True)
    return [
        f"({status})" if label is None else f"{label}\t{probabilities.max():.3f}"
        for label, probabilities, status in rows
    ]


def format_statuses(status_counts: Mapping[str, int]) -> str:
    """Formats the count of each status except "ok".

    Args:
        status_counts: Row count by status.

    Returns:
        A string such as "blank: 2, unknown: 1".
    """
    return ", ".join(f"{name}: {count:,}" for name, count in status_counts.items() if name != "ok")


def check_any_labelled(status_counts: Mapping[str, int]) -> None:
    """Raises `RhotlError` if no row has the status "ok".

    Args:
        status_counts: Row count by status.
    """
    if not status_counts:
        raise RhotlError("The input has no rows; give a file with texts in it.")
    if not status_counts.get("ok"):
        raise RhotlError(
            f"No row got a label ({format_statuses(status_counts)}). Choose the column of texts "
            "with --text_column, or a model of their language with --model_dir."
        )


def make_prediction_column_names(labels: Sequence[Label], columns: Sequence[str]) -> list[str]:
    """Names the columns that a prediction adds, with a prefix where a name is taken.

    Args:
        labels: The model's classes.
        columns: The names of the input's columns.

    Returns:
        The names of the label, of each class's probability, and of the status.
    """
    names = [PREDICTED_LABEL_COLUMN, *(f"{PROBABILITY_PREFIX}{label}" for label in labels)]
    names = make_unique_column_names(names, columns)
    return names + make_unique_column_names(["status"], [*columns, *names])


def _write_predictions(
    classifier: Classifier, inputs: InputTables, output: epath.PathLike, overwrite: bool
) -> None:
    columns = inputs.get_columns()
    columns += make_prediction_column_names(classifier.labels, columns)
    check_table_limits(output, columns, (row for _, row in inputs.iter_rows()))
    no_probabilities = [None] * len(classifier.labels)
    label_counts: collections.Counter[object] = collections.Counter()
    status_counts: collections.Counter[str] = collections.Counter()

    def get_text_length(text_and_row: tuple[str, Row]) -> int:
        return len(text_and_row[0])

    with open_progress_bar(None, enabled=str(output) != STANDARD_STREAM) as update_progress:

        def iter_labelled_rows() -> Iterator[Row]:
            for rows in iter_chunks(
                inputs.iter_rows(), _CHUNK_CHARACTERS, get_text_length, _ROW_OVERHEAD
            ):
                predictions = classifier.classify([text for text, _ in rows])
                probabilities = predictions.probabilities.astype(float).round(_DECIMALS).tolist()
                for (_, row), label, row_probabilities, status in zip(
                    rows, predictions.labels, probabilities, predictions.statuses, strict=True
                ):
                    yield [
                        *row,
                        label,
                        *(no_probabilities if label is None else row_probabilities),
                        status,
                    ]
                label_counts.update(predictions.labels)
                status_counts.update(predictions.statuses)
                update_progress(status_counts.total(), f"{status_counts.total():,} rows")
            check_any_labelled(status_counts)  # Before the output replaces any file.

        write_table(output, columns, iter_labelled_rows(), overwrite)

    by_label = ", ".join(f"{label}: {label_counts[label]:,}" for label in classifier.labels)
    logger.info(f"Labelled {status_counts['ok']:,} of {status_counts.total():,} rows ({by_label}).")
    if unlabelled := format_statuses(status_counts):
        logger.warning(f"Rows with no label, by status: {unlabelled}.")
