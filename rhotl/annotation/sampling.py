"""Selects clauses (stage 1) or texts (stage 2) to annotate, and writes the annotation file."""

import collections
import dataclasses
import itertools
import logging
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
from etils import epath

from rhotl.baselines.lexicon_rule import compute_rule_scores
from rhotl.classifier.base import (
    EXPLANATION_CHUNK_CHARACTERS,
    Classifier,
    get_text_status,
    stream_explanations,
)
from rhotl.classifier.loading import load
from rhotl.classifier.table_prediction import format_statuses
from rhotl.errors import RhotlError
from rhotl.lexicon.lists import load_builtin_lexicon
from rhotl.reporting.summary import PolarityScale
from rhotl.tabular.readers import read_texts
from rhotl.tabular.table import ReadOptions, Row
from rhotl.tabular.writers import check_table_output, write_table
from rhotl.text.detection import detect_language
from rhotl.text.normalization import get_deduplication_key
from rhotl.text.segmentation import segment_texts, split_clauses
from rhotl.utils.filesystem import check_not_input
from rhotl.utils.iteration import iter_chunks

logger = logging.getLogger("rhotl")

# A clause or text in its original form, and its `get_deduplication_key`.
KeyedText = tuple[str, str]


@dataclasses.dataclass(slots=True)
class Candidate:
    text: str  # The first occurrence.
    count: int = 0


def iter_keyed_clauses(text: str) -> Iterator[KeyedText]:
    """Yields each clause of `text` with its deduplication key."""
    for clause in split_clauses(text):
        yield clause, get_deduplication_key(clause)


def iter_keyed_text(text: str) -> Iterator[KeyedText]:
    """Yields `text` itself with its deduplication key."""
    yield text, get_deduplication_key(text)


def find_candidates(
    texts: Iterable[str],
    split_text: Callable[[str], Iterable[KeyedText]],
    excluded_keys: Collection[str],
    seed: int,
) -> list[Candidate]:
    """Finds the distinct clauses or texts to annotate.

    Args:
        texts: The unlabelled texts.
        split_text: `iter_keyed_clauses` or `iter_keyed_text`.
        excluded_keys: Deduplication keys to skip.
        seed: Seed for shuffling ties, since exports are often sorted by product or rating.

    Returns:
        The candidates that contain a letter, most frequent first, since one label covers every
        duplicate.
    """
    candidates_by_key: dict[str, Candidate] = {}
    for text in texts:
        for substring, key in split_text(text):
            if key not in excluded_keys and any(map(str.isalpha, key)):
                candidates_by_key.setdefault(key, Candidate(substring)).count += 1
    candidates = list(candidates_by_key.values())
    random.Random(seed).shuffle(candidates)
    return sorted(candidates, key=lambda candidate: -candidate.count)


def write_annotation_file(
    sources: Sequence[epath.PathLike],
    output: epath.PathLike,
    options: ReadOptions,
    *,
    stage: int = 1,
    rows: int = 500,
    mixed: bool = True,
    model_dir: epath.PathLike | None = None,
    exclude: Sequence[epath.PathLike] = (),
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Writes a table of clauses or texts with an empty `label` column.

    Args:
        sources: Tables of unlabelled texts.
        output: The table to write.
        options: How to read `sources`.
        stage: 1 for clauses, 2 for whole texts.
        rows: Maximum number of rows.
        mixed: In stage 2, whether to keep only texts with clauses of both polarities.
        model_dir: If given, rows are sorted by this model's ascending confidence.
        exclude: Earlier annotation files whose rows are skipped.
        seed: Seed for ordering tied rows.
        overwrite: Whether to replace an existing `output`.
    """
    check_not_input(output, [*sources, *exclude])
    check_table_output(output, overwrite)
    model = load(model_dir) if model_dir else None
    text_column, split_text = (
        ("clause", iter_keyed_clauses) if stage == 1 else ("text", iter_keyed_text)
    )
    all_texts = [text for path in sources for text in read_texts(path, options)]
    texts = [text for text in all_texts if get_text_status(text) == "ok"]
    if len(texts) < len(all_texts):
        status_counts = collections.Counter(map(get_text_status, all_texts))
        logger.warning(f"Skipped rows, by status: {format_statuses(status_counts)}.")
    source = " + ".join(map(str, sources))
    excluded_keys = {get_deduplication_key(text) for path in exclude for text in read_texts(path)}
    candidates = find_candidates(texts, split_text, excluded_keys, seed)
    if not candidates:
        raise RhotlError(
            f"{source} has no new {text_column}s to label; give a file with more texts."
        )
    table_rows = _make_rows(candidates, model)
    if only_mixed := stage == 2 and mixed:
        table_rows = list(
            itertools.compress(
                table_rows, _detect_mixed_texts([row[0] for row in table_rows], model)
            )
        )
        if not table_rows:
            raise RhotlError(f"No text of {source} looks mixed; pass --nomixed to list the others.")
    columns = [text_column, "label", "count", *["certainty"] * (model is not None)]
    write_table(output, columns, table_rows[:rows], overwrite)
    logger.info(
        f"Wrote {min(rows, len(table_rows)):,} of {len(table_rows):,} distinct "
        f"{'mixed ' * only_mixed}{text_column}s, the "
        f"{'least confident' if model else 'most frequent'} first. Fill in `label` with "
        "0 (negative), 0.5 (neutral) or 1 (positive), or with your own classes."
    )


def _make_rows(candidates: Sequence[Candidate], model: Classifier | None) -> list[Row]:
    """Builds the table. Predicted labels are omitted, so that they do not bias the annotator."""
    rows: list[Row] = [[candidate.text, None, candidate.count] for candidate in candidates]
    if model is None:
        return rows
    confidences = model.predict_proba([candidate.text for candidate in candidates]).max(axis=1)
    cells = [None if np.isnan(value) else round(value, 3) for value in confidences.tolist()]
    # NaN sorts last: texts with no known token are mostly in another language.
    return [[*rows[index], cells[index]] for index in np.argsort(confidences, kind="stable")]


def _detect_mixed_texts(texts: Sequence[str], model: Classifier | None) -> Iterable[bool]:
    """Flags texts with clauses of both polarities, by a two-level model or by the lexicon."""
    if model is None or not model.config.spec.has_clause_level:
        return _detect_mixed_texts_by_lexicon(texts)
    scale = PolarityScale(model.labels, model.ordered)
    return (
        scale.compute_mixed_score(explanation) > 0
        for explanation in stream_explanations(model, texts)
    )


def _detect_mixed_texts_by_lexicon(texts: Sequence[str]) -> Iterator[bool]:
    language = detect_language(texts)
    lexicon = load_builtin_lexicon(language)
    for chunk in iter_chunks(texts, EXPLANATION_CHUNK_CHARACTERS):
        segmented = segment_texts(chunk, language)
        starts = segmented.clause_spans[:, 0]
        clause_starts = np.append(starts, len(segmented.normalized_text))
        scores = compute_rule_scores(
            dataclasses.replace(segmented, text_starts=clause_starts), lexicon
        )
        text_indices = segmented.get_text_indices(starts)
        mixed_indices = np.intersect1d(text_indices[scores > 0], text_indices[scores < 0])
        yield from np.isin(np.arange(len(chunk)), mixed_indices).tolist()
