import dataclasses
import random

import numpy as np
import pytest

import rhotl
from rhotl.aspects import Topic, Topics, extract_review_aspects, read_topics
from rhotl.aspects.extraction import _choose_classes
from rhotl.aspects.matching import match_phrases
from rhotl.errors import RhotlError


def extract_opinions(model, text, topics=None):
    return [
        (each.term, each.topic, each.label) for each in model.extract_aspects([text], topics)[0]
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Great food and rude staff",
            [("food", "food", "positive"), ("staff", "service", "negative")],
        ),
        ("屏幕很清晰电池太差", [("屏幕", "屏幕", "positive"), ("电池", "电池", "negative")]),
    ],
)
def test_two_opinions_in_one_clause(pretrained, text, expected):
    assert extract_opinions(pretrained, text) == expected


@pytest.mark.parametrize(("text", "topic"), [("太贵了", "价格"), ("Way too expensive.", "price")])
def test_implicit_aspect(pretrained, text, topic):
    [[aspect]] = pretrained.extract_aspects([text])
    assert (aspect.term, aspect.start, aspect.end) == (None, None, None)
    assert (aspect.topic, aspect.label, aspect.clause) == (topic, "negative", text)
    assert aspect.score < 0.3


@pytest.mark.parametrize("term", ["物流", "快递", "配送"])
def test_synonyms_share_a_topic(pretrained, term):
    assert extract_opinions(pretrained, f"{term}太慢了") == [(term, "物流", "negative")]


def test_unlisted_term_has_no_topic(pretrained):
    assert extract_opinions(pretrained, "The hinge is terrible.") == [("hinge", None, "negative")]


def test_spans_index_the_original_text(pretrained):
    text = "@bob Fish &amp; chips?<br />I dont care. The ＢＡＴＴＥＲＹ is awful."
    aspect = pretrained.extract_aspects(["Fine.", text])[1][-1]
    assert (aspect.term, aspect.start) == ("ＢＡＴＴＥＲＹ", text.index("Ｂ"))
    assert (aspect.topic, aspect.clause) == ("battery", "The ＢＡＴＴＥＲＹ is awful.")


def test_terms_lie_within_their_clauses(pretrained):
    rng = random.Random(0)
    substrings = [
        "物流",
        "很差",
        "屏幕",
        "服務",
        "价格：",
        "，",
        "。",
        " ",
        "\n",
        "&amp;",
        "<br>",
        "😀",
        "wifi",
    ]
    texts = ["".join(rng.choices(substrings, k=rng.randrange(12))) for _ in range(40)]
    results = zip(texts, pretrained.extract_aspects(texts), strict=True)
    pairs = [(text, aspect) for text, aspects in results for aspect in aspects if aspect.term]
    assert len(pairs) > 10
    for text, aspect in pairs:
        assert text[aspect.start : aspect.end] == aspect.term
        assert text[aspect.clause_start : aspect.clause_end] == aspect.clause
        assert aspect.clause_start <= aspect.start < aspect.end <= aspect.clause_end


def test_clause_inherits_heading_topic(pretrained):
    [[aspect]] = pretrained.extract_aspects(["商品品质：非常差"])
    assert (aspect.term, aspect.topic, aspect.label) == (None, "质量", "negative")
    assert aspect.clause == "商品品质：非常差"


def test_heading_without_body_is_no_aspect(pretrained):
    assert extract_opinions(pretrained, "商品品质：\n物流速度：很快") == [
        (None, "物流", "positive")
    ]


def test_statuses_and_labels_match_classify(pretrained):
    texts = [
        "物流很快",
        None,
        " ",
        "Awful battery.",
        "此用户没有填写评价",
        "。。。",
        "👍",
        "Привет, мир",
    ]
    results, expected = extract_review_aspects(pretrained, texts), pretrained.classify(texts)
    assert [result.status for result in results] == expected.statuses
    assert [result.label for result in results] == expected.labels
    assert [result.language for result in results[:4]] == ["zh", None, None, "en"]


def test_no_texts(pretrained):
    assert pretrained.extract_aspects([]) == []


def test_result_is_independent_of_other_texts(pretrained):
    [[alone]] = pretrained.extract_aspects(["电池很差"])
    [batched] = pretrained.extract_aspects(["很好，物流：", "电池很差", "Nice."])[1]
    assert batched.score == pytest.approx(alone.score, abs=1e-4)
    assert dataclasses.replace(batched, score=alone.score) == alone


def test_own_topics_replace_builtin_ones(pretrained):
    opinions = extract_opinions(pretrained, "Awful hinges. Great battery.", {"lid": ["Hinge"]})
    assert opinions == [("hinges", "lid", "negative"), ("battery", None, "positive")]


@pytest.mark.parametrize(
    ("text", "phrase"),
    [("The plaid is ugly.", "aid"), ("我要吐槽一下", "吐"), ("宠物流行", "物流")],
)
def test_phrase_inside_another_word(pretrained, text, phrase):
    opinions = extract_opinions(pretrained, text, {phrase: []})
    assert phrase not in [topic for _, topic, _ in opinions]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The delivery speed was awful.", ["delivery"]),
        ("The delivery was slow.", ["delivery"]),
        ("It is so slow.", ["speed"]),
    ],
)
def test_weak_phrases(pretrained, tmp_path, text, expected):
    (tmp_path / "topics.txt").write_text("delivery\nspeed: | | speed, slow")
    opinions = extract_opinions(pretrained, text, read_topics(tmp_path / "topics.txt"))
    assert [topic for _, topic, _ in opinions if topic] == expected


@pytest.mark.parametrize(("is_term", "expected"), [(True, [2]), (False, [])])
def test_term_only_phrase(is_term, expected):
    tokenized, _ = rhotl.load_pretrained("en").featurizer.featurize_texts(["in my room"])
    topics = Topics((Topic("room", terms=("room",)),))
    matches = match_phrases(tokenized, np.array([False, False, is_term]), topics, "en")
    assert matches.token_starts.tolist() == expected


def test_topics_of_wrong_type(pretrained):
    with pytest.raises(RhotlError, match="read_topics"):
        pretrained.extract_aspects(["Fine."], "topics.txt")


def test_user_model_scores_the_clause(model):
    """With equal terms, the difference between two models is that of their clause scores."""
    renamed = dataclasses.replace(model, labels=("low", "middle", "high"))
    shipped = dataclasses.replace(rhotl.load_pretrained("zh"))
    text = "房间很干净"
    own, other = (each.extract_aspects([text])[0][0] for each in (renamed, shipped))
    own_clause, other_clause = (each.explain(text).clauses[0] for each in (renamed, shipped))
    assert (own.term, own.label) == ("房间", "high")
    expected = (own_clause.score - other_clause.score) / 2
    assert own.score - other.score == pytest.approx(expected, abs=1e-5)


def test_unordered_labels_are_refused(model):
    with pytest.raises(RhotlError, match=r"no known order.*--label_order"):
        dataclasses.replace(model, ordered=False).extract_aspects(["很好"])


def test_flat_model_is_refused(model):
    flat = dataclasses.replace(model, config=dataclasses.replace(model.config, model="cnn"))
    with pytest.raises(RhotlError, match="two_level"):
        flat.extract_aspects(["很好"])


@pytest.mark.parametrize(
    ("clause_probabilities", "expected"),
    [([0.1, 0.9], 0), ([0.1, 0.1, 0.8], 1), ([0.1, 0.2, 0.1, 0.6], 1), ([0.3, 0, 0, 0, 0.7], 2)],
)
def test_class_follows_polarity(clause_probabilities, expected):
    polarities = np.array([[0.3, 0.6, 0.1]])
    assert _choose_classes(polarities, np.array([clause_probabilities])).tolist() == [expected]
