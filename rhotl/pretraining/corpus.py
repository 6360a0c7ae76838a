"""Selects the pretraining texts, holds out whole sources, and gives each row its label weight."""

import collections
import dataclasses
import functools
import itertools
import pathlib
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rhotl.datasets.dataset import Examples
from rhotl.datasets.splits import find_overlaps
from rhotl.pretraining.sources import GENERATED, WRITTEN, Row
from rhotl.text.segmentation import split_clauses
from rhotl.utils.iteration import factorize_items

VALIDATION_SOURCES = ("shopping/洗发水", "ctrip_rural", "zomato", "google_play")
TEST_SOURCES = (
    *("dianping_binary", "shopping/衣服", "shopping/蒙牛"),
    *("british_airways", "amazon_instruments", "amazon_memory_card"),
)
# Annotators labelled these, so that their neutral class is more than a middle rating.
ANNOTATED_SOURCES = ("dynasent_dev", "goemotions")
EXCERPT = "excerpt"  # The source of short passages extracted from other rows.

# Distributions over negative, neutral and positive. Three stars is often not neutral.
_RATING_TARGETS = {
    "1": (0.97, 0.03, 0.0),
    "2": (0.85, 0.13, 0.02),
    "3": (0.3, 0.45, 0.25),
    "4": (0.02, 0.1, 0.88),
    "5": (0.0, 0.02, 0.98),
    "negative": (1.0, 0.0, 0.0),
    "neutral": (0.0, 1.0, 0.0),
    "positive": (0.0, 0.0, 1.0),
    "": (0.0, 0.0, 0.0),
}
_MAX_ROWS_PER_RATING = 15_000  # In one source; a few have mostly five stars.
_EXCERPTS_PER_ROW = 0.4
_MAX_EXCERPT_CLAUSES = 3
_WRITTEN_VALIDATION_INTERVAL = 10
# These bound the LSTM's sequential steps in a batch.
_MAX_CLAUSES = 32
_MAX_CLAUSE_CHARACTERS = {"zh": 70, "en": 240}


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Columns of equal length. `splits` holds "train", "validation" or "test"."""

    texts: list[str]
    sources: np.ndarray
    ratings: np.ndarray
    splits: np.ndarray
    review_ids: np.ndarray  # Equal for rows that were extracted from one review.

    @functools.cached_property
    def targets(self) -> np.ndarray:
        """`[rows, 3]`: each rating as a distribution, or zeros where there is none."""
        return np.array([_RATING_TARGETS[rating] for rating in self.ratings.tolist()], np.float32)

    @property
    def is_model_written(self) -> np.ndarray:
        return np.isin(self.sources, (WRITTEN, GENERATED))

    @property
    def is_polar(self) -> np.ndarray:
        return ~np.isin(self.ratings, ("", "3", "neutral"))

    def sample_examples(
        self, mask: np.ndarray, split: str, rng: np.random.Generator, count: int | None = None
    ) -> Examples:
        """Samples rows without replacement.

        Args:
            mask: bool `[rows]`, true for the eligible rows.
            split: "train", "validation" or "test".
            rng: Shuffles the rows.
            count: The maximum number of rows; None for all.

        Returns:
            The sampled texts, with their `targets`.
        """
        rows = rng.permutation(np.flatnonzero(mask & (self.splits == split)))[:count]
        return Examples(self.texts, self.targets).take(rows)

    def save(self, path: pathlib.Path) -> None:
        columns = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        pyarrow.parquet.write_table(pa.table(columns), path, compression="zstd")

    @classmethod
    def load(cls, path: pathlib.Path) -> Self:
        columns = pyarrow.parquet.read_table(path).to_pydict()
        texts = columns.pop("texts")
        return cls(texts, **{name: np.array(values) for name, values in columns.items()})


def build_corpus(
    rows: Iterable[Row], excluded_texts: Sequence[str], language: str, seed: int
) -> Corpus:
    """Deduplicates, balances and splits `rows`, and adds short excerpts of them.

    Args:
        rows: Every source's rows. A text that occurs twice is kept where it comes first.
        excluded_texts: Benchmark texts and clauses. No training row overlaps one.
        language: "zh" or "en".
        seed: Seeds the sampling.

    Returns:
        The validation, test and training rows.
    """
    rng = random.Random(seed)
    distinct: dict[str, Row] = {}
    for row in rows:
        distinct.setdefault(row.text.strip().lower(), row)
    distinct.pop("", None)
    shuffled = rng.sample(list(distinct.values()), len(distinct))
    written = [row for row in shuffled if row.source == WRITTEN]
    splits = {
        "validation": [row for row in shuffled if row.source in VALIDATION_SOURCES]
        + written[::_WRITTEN_VALIDATION_INTERVAL],
        "test": [row for row in shuffled if row.source in TEST_SOURCES],
    }
    held_out = {*splits["validation"], *splits["test"]}
    sampled = _cap_ratings(row for row in shuffled if row not in held_out)
    train = [passage for row in sampled for passage in _split_row(row, language, rng)]
    train = list({row.text: row for row in reversed(train)}.values())
    is_excluded = find_overlaps([row.text for row in train], excluded_texts, language)
    splits["train"] = list(itertools.compress(train, ~is_excluded))
    sources, texts, ratings, reviews = zip(*itertools.chain(*splits.values()), strict=True)
    split_names = np.repeat(list(splits), list(map(len, splits.values())))
    pairs = zip(reviews, texts, strict=True)
    review_ids, _ = factorize_items(review or text for review, text in pairs)
    return Corpus(list(texts), np.array(sources), np.array(ratings), split_names, review_ids)


def _cap_ratings(rows: Iterable[Row]) -> Iterator[Row]:
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for row in rows:
        counts[row.source, row.rating] += 1
        is_capped = row.rating and row.source != GENERATED
        if not is_capped or counts[row.source, row.rating] <= _MAX_ROWS_PER_RATING:
            yield row


def _split_row(row: Row, language: str, rng: random.Random) -> Iterator[Row]:
    """Yields `row`, or unlabelled passages of it if it is too long; and sometimes an excerpt."""
    clauses = split_clauses(row.text)
    if not clauses or max(map(len, clauses)) > _MAX_CLAUSE_CHARACTERS[language]:
        return

    def extract_passage(source: str, first: int, count: int) -> Row:
        return Row(source, " ".join(clauses[first : first + count]), "", row.review or row.text)

    if len(clauses) <= _MAX_CLAUSES:
        yield row
    else:
        firsts = range(0, len(clauses), _MAX_CLAUSES)
        yield from (extract_passage(row.source, first, _MAX_CLAUSES) for first in firsts)
    is_review = row.rating and row.source not in (WRITTEN, GENERATED)
    if is_review and len(clauses) > 1 and rng.random() < _EXCERPTS_PER_ROW:
        yield extract_passage(
            EXCERPT, rng.randrange(len(clauses)), rng.randint(1, _MAX_EXCERPT_CLAUSES)
        )
