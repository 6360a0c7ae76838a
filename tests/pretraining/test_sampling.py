import collections
import types

import numpy as np
import pytest

import rhotl
from rhotl.datasets.dataset import Examples
from rhotl.pretraining import refinement
from rhotl.pretraining.corpus import Corpus
from rhotl.pretraining.sources import GENERATED, WRITTEN
from rhotl.pretraining.teacher import tune_teacher
from rhotl.runtime.context import RunContext

# Text, source, rating and split.
ROWS = [
    ("great", "clothing", "5", "train"),
    ("fair", "clothing", "3", "train"),
    ("unrated", "imdb", "", "train"),
    ("annotated", "goemotions", "neutral", "train"),
    ("written", WRITTEN, "positive", "train"),
    ("generated", GENERATED, "positive", "train"),
    ("tasty", "zomato", "5", "validation"),
    ("edible", "zomato", "3", "validation"),
    ("checked", WRITTEN, "neutral", "validation"),
    ("late", "british_airways", "1", "test"),
]


@pytest.fixture
def corpus():
    texts, *columns = zip(*ROWS, strict=True)
    return Corpus(list(texts), *map(np.array, columns), np.arange(len(ROWS)))


def test_teacher_stages(corpus):
    stages = []

    def record_stage(examples, epochs, on_progress):
        stages.append((collections.Counter(examples.texts), epochs))

    extra = Examples.from_classes(["extra"], [0], 3)
    tune_teacher(types.SimpleNamespace(fit=record_stage), corpus, extra, seed=0)
    assert stages == [
        ({"great": 1, "fair": 1}, 1),
        ({"extra": 1, "great": 1, "generated": 1, "written": 3, "annotated": 1}, 2),
    ]


def test_refinement_splits(corpus, monkeypatch):
    def count_tokens(model, examples, validation, run):
        return [
            collections.Counter(model.vocabulary.tokens[index] for index in encoded.tokens.ids)
            for encoded, _ in (examples, validation)
        ]

    monkeypatch.setattr(refinement, "fit_student", count_tokens)
    sentences = Examples.from_classes(["first", "second"], [2, 2], 3)
    train, validation = refinement.refine_student(
        rhotl.load_pretrained("en"), corpus, sentences, RunContext()
    )
    assert validation == {"first": 1, "checked": 1, "tasty": 1}
    expected = {"great": 1, "fair": 1, "generated": 1, "written": 6, "second": 6}
    assert {token: train[token] for token in expected} == expected
    assert not {*validation, "edible", "late", "unrated"} & set(train)
