import importlib.resources

import numpy as np
import pytest
import safetensors

import rhotl
from rhotl.aspects.head import BEGIN, INSIDE, OUTSIDE, POSITIVE
from rhotl.aspects.tagging import HEAD_FILE_NAME, TaggedTokens, Tagger, decode_terms
from rhotl.features.packing import BatchShape, PackedShape
from rhotl.pretraining import aspect_head
from rhotl.pretraining.aspect_sources import TaggedText, Term


@pytest.fixture(scope="module")
def english():
    return rhotl.load_pretrained("en")


@pytest.mark.parametrize("language", ["zh", "en"])
def test_head_belongs_to_its_network(language):
    path = importlib.resources.files("rhotl.pretrained") / language / HEAD_FILE_NAME
    with safetensors.safe_open(str(path), "np") as file:
        digest = file.metadata()["network"]
    assert digest == aspect_head.hash_network(rhotl.load_pretrained(language))


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("oooooo", []),
        ("BIBooo", [(0, 2), (2, 3)]),
        ("oIoooI", [(1, 2), (5, 6)]),
        ("oBIIIo", [(1, 3), (4, 5)]),  # The comma ends a clause.
        ("oooBoo", []),
    ],
)
def test_decode_terms(english, tags, expected):
    tokenized, encoded = english.featurizer.featurize_texts(["the big screen, nice price"])
    probabilities = np.eye(3)[["oBI".index(tag) for tag in tags]]
    starts, ends = decode_terms(TaggedTokens(tokenized, encoded, [], probabilities, probabilities))
    assert list(zip(starts.tolist(), ends.tolist(), strict=True)) == expected


def test_targets_follow_repaired_text(english):
    examples = [
        TaggedText("Fine &amp; dandy", []),
        TaggedText("dont mind battery life", [Term(10, 22, 2)]),
    ]
    tags, polarities = aspect_head.encode_examples(english, examples).targets
    assert tags.argmax(axis=1).tolist() == [OUTSIDE] * 6 + [BEGIN, INSIDE]
    assert polarities[-2:, POSITIVE].tolist() == [0.5, 0.5]


def test_weak_labels_tag_opinion_targets(english):
    examples = aspect_head.encode_examples(english, [], ["The zipper is awful. I met a driver."])
    assert np.flatnonzero(examples.targets.tags.argmax(axis=1)).tolist() == [1]


def test_comma_dropout_keeps_targets_aligned(english, monkeypatch):
    monkeypatch.setattr(aspect_head, "_COMMA_DROPOUT_RATE", 1.0)
    texts = [TaggedText("good, bad food. ok,", [Term(10, 14, 0)]), TaggedText("fine", [])]
    examples = aspect_head.encode_examples(english, texts)
    encoded, targets = aspect_head._augment_examples(examples, "en", np.random.default_rng(0))
    assert encoded.clause_offsets.tolist() == [0, 4, 6, 7]
    assert encoded.text_offsets.tolist() == [0, 2, 3]
    assert np.flatnonzero(targets.tags[:, BEGIN]).tolist() == [2]


def test_training_fits_its_examples(english, monkeypatch):
    shape = BatchShape(PackedShape(16, 2), PackedShape(4, 2), 4)
    monkeypatch.setattr(aspect_head, "_SHAPE", shape)
    examples = [TaggedText("we love the lid", [Term(12, 15, 2)]), TaggedText("it came today", [])]
    params = aspect_head.train_head(english, aspect_head.encode_examples(english, examples * 2), 25)
    tagged = Tagger(english, params).tag_tokens([example.text for example in examples])
    assert np.array(decode_terms(tagged)).tolist() == [[3], [4]]
    assert tagged.polarities[3].argmax() == POSITIVE
