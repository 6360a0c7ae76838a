"""Reads the pretraining corpora: rated reviews, unlabelled text and model-written examples."""

import csv
import gzip
import io
import pathlib
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rhotl.pretraining.grammar import parse_grammar, sample_texts
from rhotl.utils.decoding import open_text

WRITTEN, GENERATED = "written", "generated"  # The sources of model-written examples.

_BINARY_LABELS = {"0": "negative", "1": "positive"}
_SIGN_LABELS = {"-": "negative", "0": "neutral", "+": "positive"}
_SENTENCE_END = re.compile(r"(?<=[a-z)][.!?]) +(?=[A-Z])")


class Row(NamedTuple):
    source: str
    text: str
    rating: str  # "1" to "5", the name of a class, or "" for no label.
    review: str = ""  # The text that this row was extracted from, if any.


def read_corpora(data_directory: pathlib.Path, language: str) -> Iterator[Row]:
    """Yields the rows of `reviews/<language>/*.tsv.gz`, and of the language's other public sets.

    Unlabelled film reviews are split into sentences, of which the rated reviews have few.
    """
    for path in sorted((data_directory / "reviews" / language).glob("*.tsv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                yield Row(path.name.removesuffix(".tsv.gz"), row["text"], row["rating"])
    if language == "zh":
        for path in data_directory.glob("shopping/*.zip"):
            with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as member:
                yield from _read_binary_reviews("shopping", io.TextIOWrapper(member, "utf-8-sig"))
        for path in data_directory.glob("chnsenticorp/*.csv"):
            with open_text(path, "utf-8") as lines:
                yield from _read_binary_reviews("chnsenticorp", lines)
        return
    for path in data_directory.glob("imdb/*.txt"):
        with open_text(path, "utf-8") as lines:
            for review in map(str.strip, lines):
                yield from (Row("imdb", text, "", review) for text in _SENTENCE_END.split(review))
    for path in data_directory.glob("movie_reviews/*.zip"):
        with zipfile.ZipFile(path) as archive:
            reviews = [archive.read(name).decode() for name in archive.namelist() if ".txt" in name]
        for review in reviews:
            yield from (Row("movie_reviews", text, "", review) for text in review.splitlines())


def read_written_texts(path: pathlib.Path) -> Iterator[Row]:
    """Yields the rows of a file whose columns are `kind`, `label` (-, 0 or +) and `text`."""
    for line in path.read_text("utf-8").splitlines()[1:]:
        _, sign, text = line.split("\t")
        yield Row(WRITTEN, text, _SIGN_LABELS[sign])


def read_examples(directory: pathlib.Path, generated_count: int, seed: int) -> Iterator[Row]:
    """Yields the rows of `texts.tsv`, then `generated_count` samples of `grammar.txt`."""
    yield from read_written_texts(directory / "texts.tsv")
    grammar = parse_grammar((directory / "grammar.txt").read_text("utf-8"))
    for sign, text in sample_texts(grammar, generated_count, seed):
        yield Row(GENERATED, text, _SIGN_LABELS[sign])


def _read_binary_reviews(name: str, lines: Iterable[str]) -> Iterator[Row]:
    for row in csv.DictReader(lines):
        source = f"{name}/{row['cat']}" if "cat" in row else name
        yield Row(source, row["review"], _BINARY_LABELS[row["label"]])
