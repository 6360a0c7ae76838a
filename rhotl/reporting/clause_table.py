"""Writes explanations as a table with one row for each clause."""

import collections
import logging
from collections.abc import Iterator

from etils import epath

from rhotl.classifier.base import EXPLANATION_CHUNK_CHARACTERS, Classifier, Explanation
from rhotl.classifier.table_prediction import check_any_labelled
from rhotl.tabular.readers import InputTables
from rhotl.tabular.schema import append_column_names
from rhotl.tabular.table import Row
from rhotl.tabular.writers import write_table
from rhotl.utils.console import open_progress_bar
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.iteration import iter_chunks

logger = logging.getLogger("rhotl")

_REVIEW_COLUMNS = ("row_number", "status", "review_label")
_CLAUSE_COLUMNS = ("clause", "start", "end", "clause_label", "clause_score", "clause_weight")
_DECIMALS = 6


def write_clause_table(
    model: Classifier,
    inputs: InputTables,
    output: epath.PathLike,
    sample_size: int | None = None,
    overwrite: bool = False,
) -> None:
    """Streams each clause, with the columns of its input row, to `output`.

    Args:
        model: A two-level model.
        inputs: The rows to explain. One that gets no label gives a row with no clause.
        output: A path that `write_table` accepts.
        sample_size: How many input rows to choose at random; None for all.
        overwrite: Whether to replace an existing file.
    """
    columns = append_column_names(inputs.get_columns(), _REVIEW_COLUMNS + _CLAUSE_COLUMNS)
    status_counts: collections.Counter[str] = collections.Counter()
    numbered_rows = inputs.iter_numbered_rows(sample_size)

    with open_progress_bar(None, enabled=str(output) != STANDARD_STREAM) as update:

        def iter_rows() -> Iterator[Row]:
            for chunk in iter_chunks(numbered_rows, EXPLANATION_CHUNK_CHARACTERS, _get_text_length):
                explanations = model.explain_all([text for _, text, _ in chunk])
                for (number, _, row), explanation in zip(chunk, explanations, strict=True):
                    status_counts[explanation.status] += 1
                    for cells in _get_clause_cells(explanation):
                        yield [*row, number, explanation.status, explanation.label, *cells]
                update(status_counts.total(), f"{status_counts.total():,} rows")
            check_any_labelled(status_counts)  # Before the output replaces any file.

        write_table(output, columns, iter_rows(), overwrite)
    logger.info(f"Wrote the clauses of {status_counts['ok']:,} of {status_counts.total():,} rows.")


def _get_text_length(numbered_row: tuple[int, str, Row]) -> int:
    return len(numbered_row[1])


def _get_clause_cells(explanation: Explanation) -> list[Row]:
    rows: list[Row] = [
        [c.text, c.start, c.end, c.label, round(c.score, _DECIMALS), round(c.weight, _DECIMALS)]
        for c in explanation.clauses
    ]
    return rows or [[None] * len(_CLAUSE_COLUMNS)]
