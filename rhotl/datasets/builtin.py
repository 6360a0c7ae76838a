"""The built-in datasets.

They are the shipped sample, the three review sets of Wu, Yang, Li and Li, MR (Pang and Lee 2005)
and SST (Socher et al. 2013). The English sets come with Hu and Liu's polar words.
"""

import csv
import dataclasses
import functools
import importlib.resources
import pathlib
import re
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rhotl.config import DOMAINS, POLARITY_LABELS
from rhotl.datasets.dataset import Dataset, Examples
from rhotl.datasets.splits import drop_contained_clauses, hold_out_rows
from rhotl.errors import require_choice
from rhotl.lexicon.readers import read_word_lists
from rhotl.tabular.readers import open_table
from rhotl.text.normalization import get_deduplication_key
from rhotl.text.segmentation import split_clauses
from rhotl.utils.download import fetch_files, load_download_sources

_NO_EXAMPLES = Examples.from_classes([], [], len(POLARITY_LABELS))

_LEXICON_FILE = "opinion_lexicon/opinion_lexicon.zip"
MR_FILES = ("mr/rt-polarity.neg", "mr/rt-polarity.pos", _LEXICON_FILE)
SST_FILES = ("sst/trainDevTestTrees_PTB.zip", _LEXICON_FILE)
MR_LABELS = ("negative", "positive")
SST_LABELS = ("very_negative", "negative", "neutral", "positive", "very_positive")

# A leaf, the start of a phrase, or its end. Tokens may contain no-break spaces.
_NODE = re.compile(r"\((\d) (?:([^()]+)\))?|\)")
_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "``": '"', "''": '"', "`": "'"}
_SPACE_BEFORE_CLITIC = re.compile(r" (?=(?:n't|'(?:s|re|ve|ll|d|m))(?: |$))", re.IGNORECASE)


class SentimentTree(NamedTuple):
    """A parsed sentence of the Stanford Sentiment Treebank."""

    tokens: list[str]
    phrases: list[tuple[int, int, int]]  # Start, end and class; each after those inside it.

    @property
    def text(self) -> str:
        """The detokenized sentence, in which "does n't" is "doesn't"."""
        return _SPACE_BEFORE_CLITIC.sub("", " ".join(self.tokens))


class DatasetSpec(NamedTuple):
    """The files and the loader of a built-in dataset."""

    files: Sequence[str]  # To download.
    load: Callable[[], Dataset]


def load_dataset(name: str) -> Dataset:
    """Loads a built-in dataset, and downloads its files if necessary.

    Args:
        name: "sample", "travel", "hotel", "mobile", "reviews", "mr", "sst" or "sst_sentences".

    Returns:
        The dataset.
    """
    require_choice("dataset", name, DATASETS)
    return DATASETS[name].load()


def download_datasets(names: Sequence[str]) -> list[pathlib.Path]:
    """Downloads datasets that are not in the data directory.

    Args:
        names: Names of built-in datasets or of other public data.

    Returns:
        The local paths of their files.
    """
    files = {name: list(dataset.files) for name, dataset in DATASETS.items()}
    for file in load_download_sources():
        if (name := file.partition("/")[0]) not in DATASETS:
            files.setdefault(name, []).append(file)
    for name in names:
        require_choice("dataset", name, files)
    return fetch_files(list(dict.fromkeys(file for name in names for file in files[name])))


def list_review_files(domains: Sequence[str]) -> list[str]:
    """Lists the files of the Chinese review datasets.

    Args:
        domains: Any of "travel", "hotel" and "mobile".

    Returns:
        The relative paths of the training texts, clauses and test texts of each domain.
    """
    stems = [(domain, "phone" if domain == "mobile" else domain) for domain in domains]
    patterns = ("{}/{}_train.xlsx", "{}/train_sin_{}.xlsx", "{}/{}_test.xlsx")
    return [pattern.format(*stem) for stem in stems for pattern in patterns]


def load_reviews(domains: Sequence[str]) -> Dataset:
    """Loads the Chinese review datasets, each with its published split.

    Args:
        domains: Any of "travel", "hotel" and "mobile".

    Returns:
        Their concatenation, without training texts that are another domain's test texts.
    """
    splits = [_read_review_worksheet(path) for path in fetch_files(list_review_files(domains))]
    datasets = []
    for train, clauses, test in zip(splits[::3], splits[1::3], splits[2::3], strict=True):
        dataset = Dataset(
            POLARITY_LABELS, True, train, clauses, _NO_EXAMPLES, test, "zh", tuple(domains)
        )
        # Travel and hotel share reviews, so one's training texts overlap the other's test set.
        other_test_keys = {
            get_deduplication_key(t)
            for other in splits[2::3]
            if other is not test
            for t in other.texts
        }
        is_overlap = np.array(
            [get_deduplication_key(text) in other_test_keys for text in train.texts]
        )
        datasets.append(hold_out_rows(dataset, is_overlap)[0])
    pooled: dict[str, Any] = {
        name: sum((getattr(dataset, name) for dataset in datasets), _NO_EXAMPLES)
        for name in ("train", "clauses", "test")
    }
    return dataclasses.replace(datasets[0], **pooled)


def load_sample() -> Dataset:
    """Returns the small Chinese dataset that is part of the package."""
    table = importlib.resources.files("rhotl.datasets") / "sample" / "reviews.tsv"
    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines(), delimiter="\t"))
    train, test = ([row for row in rows if row["split"] == split] for split in ("train", "test"))

    def make_examples(rows: list[dict[str, str]]) -> Examples:
        classes = [POLARITY_LABELS.index(row["label"]) for row in rows]
        return Examples.from_classes([row["text"] for row in rows], classes, len(POLARITY_LABELS))

    clauses = Examples.from_classes(
        [clause for row in train for clause in split_clauses(row["text"])],
        ["-0+".index(symbol) for row in train for symbol in row["clause_labels"]],
        len(POLARITY_LABELS),
    )
    return Dataset(
        POLARITY_LABELS,
        True,
        make_examples(train),
        clauses,
        _NO_EXAMPLES,
        make_examples(test),
        "zh",
    )


def load_mr() -> Dataset:
    """Returns MR. It has no published split, so every sentence is in `train`."""
    *paths, lexicon = fetch_files(MR_FILES)
    # As bytes: the files hold 0x85, an ellipsis in cp1252 and a line break in Latin-1.
    lines_by_class = [path.read_bytes().strip().split(b"\n") for path in paths]
    train = Examples.from_classes(
        [line.decode("cp1252").strip() for lines in lines_by_class for line in lines],
        [class_index for class_index, lines in enumerate(lines_by_class) for _ in lines],
        len(MR_LABELS),
    )
    empty = train.take([])
    return Dataset(
        MR_LABELS, True, train, empty, empty, empty, "en", polar_words=read_word_lists([lexicon])
    )


def load_sst(phrase_labels: bool) -> Dataset:
    """Loads SST with its standard split.

    Args:
        phrase_labels: Whether the phrases of the training trees provide clause labels.

    Returns:
        The dataset. Development and test trees provide only sentence labels.
    """
    path, lexicon = fetch_files(SST_FILES)
    with zipfile.ZipFile(path) as archive:
        files = [archive.read(f"trees/{split}.txt") for split in ("train", "dev", "test")]
    trees = [[parse_tree(line.decode()) for line in file.splitlines()] for file in files]
    train, validation, test = map(_make_sentence_examples, trees)
    # Clauses that occur in validation sentences are removed. The test sentences affect nothing.
    clauses = drop_contained_clauses(
        extract_labelled_clauses(trees[0] if phrase_labels else []), validation
    )
    words = read_word_lists([lexicon])
    return Dataset(SST_LABELS, True, train, clauses, validation, test, "en", polar_words=words)


def parse_tree(line: str) -> SentimentTree:
    """Parses a tree in Penn Treebank notation.

    Args:
        line: A line such as `(3 (2 It) (4 shines))`.

    Returns:
        Its tokens and labelled phrases.
    """
    tree, stack = SentimentTree([], []), []
    for label, token in _NODE.findall(line):
        if label:
            stack.append((len(tree.tokens), int(label)))
        if token:
            tree.tokens.append(_ESCAPES.get(token) or token.replace("\\", "").replace("\xa0", " "))
        if token or not label:
            start, class_index = stack.pop()
            tree.phrases.append((start, len(tree.tokens), class_index))
    return tree


def extract_labelled_clauses(trees: Sequence[SentimentTree]) -> Examples:
    """Derives clause labels from phrase labels.

    Args:
        trees: Parsed sentences.

    Returns:
        Each clause that equals a phrase, exactly or ignoring punctuation, with that phrase's class.
    """
    get_token_key = functools.cache(_get_token_key)
    class_by_text: dict[str, int] = {}
    class_by_key: dict[str, int] = {}
    for tokens, phrases in trees:
        keys = [get_token_key(token) for token in tokens]
        # Inner phrases come first, and have less punctuation.
        for start, end, phrase_class in phrases:
            class_by_text.setdefault("".join(tokens[start:end]), phrase_class)
            class_by_key.setdefault("".join(keys[start:end]), phrase_class)
    texts, classes = [], []
    for clause in (clause for tree in trees for clause in split_clauses(tree.text)):
        clause_class = class_by_text.get(
            clause.replace(" ", ""), class_by_key.get(get_deduplication_key(clause))
        )
        if clause_class is not None:
            texts.append(clause)
            classes.append(clause_class)
    return Examples.from_classes(texts, classes, len(SST_LABELS))


def _read_review_worksheet(path: pathlib.Path) -> Examples:
    """Reads `comment` and `score` alone: the clause files' other column is some model's output."""
    with open_table(path) as table:
        text_index, score_index = table.columns.index("comment"), table.columns.index("score")
        rows = list(table.iter_rows())
    classes = [(0, 0.5, 1).index(row[score_index]) for row in rows]
    return Examples.from_classes(
        [str(row[text_index]) for row in rows], classes, len(POLARITY_LABELS)
    )


def _get_token_key(token: str) -> str:
    return "".join(filter(str.isalnum, get_deduplication_key(token)))


def _make_sentence_examples(trees: Sequence[SentimentTree]) -> Examples:
    classes = [tree.phrases[-1][2] for tree in trees]
    return Examples.from_classes([tree.text for tree in trees], classes, len(SST_LABELS))


def _make_review_spec(*domains: str) -> DatasetSpec:
    load = functools.partial(load_reviews, domains)
    return DatasetSpec(list_review_files(domains), load)


def _make_sst_spec(phrase_labels: bool) -> DatasetSpec:
    return DatasetSpec(SST_FILES, functools.partial(load_sst, phrase_labels))


DATASETS = {
    "sample": DatasetSpec((), load_sample),
    **{domain: _make_review_spec(domain) for domain in DOMAINS},
    "reviews": _make_review_spec(*DOMAINS),
    "mr": DatasetSpec(MR_FILES, load_mr),
    "sst": _make_sst_spec(phrase_labels=True),
    "sst_sentences": _make_sst_spec(phrase_labels=False),
}
