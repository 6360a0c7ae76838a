import itertools
import pathlib
import re

import pytest
import rjieba
from hypothesis import given, settings
from hypothesis import strategies as st

import rhotl
from rhotl.text import tokenizers
from rhotl.text.normalization import normalize_text
from rhotl.text.segmentation import find_clause_spans, segment_texts, split_clauses, split_words
from rhotl.text.tokenizers import _PART_OF_SPEECH_BY_PENN_PREFIX, PartOfSpeech

SUBSTRINGS = [
    *"好不，。 \n.1a<>&;-'…’）",
    "<br>",
    "&amp;",
    "n't",
    "http://a.b",
    "\ud800",
    "\r\n",
    "@",
    "dont",
]
texts = st.lists(st.sampled_from(SUBSTRINGS) | st.characters(), max_size=30).map("".join)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


@pytest.mark.parametrize(
    "clauses",
    [
        ["房间不错，", "但是太吵了！！", "不推荐"],
        ["屏幕3.5寸，", "花了1,000元。"],
        ["價格３．５元，", "１，０００元……"],
        ["见http://a.com/x?y=1,2&z=3.5，", "很好"],
        ["！！他说“很好！”", "我不信"],
        ["12:30到的；", "第1,", "2天都下雨"],
        ["Mr. Li paid $1,000.50,", " e.g. on amazon.com.", " Bad --", " really bad"],
        ["宝贝已收到", " 感觉还可以", "\niPhone 12 很好"],
        ["。。。"],
        [],
    ],
)
def test_clause_boundaries(clauses):
    assert split_clauses("".join(clauses)) == [clause.strip() for clause in clauses]


def test_no_pattern_repeats_a_group_possessively():
    # Python 3.11.2, which Debian 12 ships, does not restore the position after a failed iteration.
    paths = pathlib.Path(rhotl.__file__).parent.rglob("*.py")
    possessive_group = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    assert [path.name for path in paths if possessive_group.search(path.read_text("utf-8"))] == []


@seeded
@given(texts)
def test_clauses_cover_non_whitespace(text):
    normalized_text = normalize_text(text)
    spans = find_clause_spans(normalized_text)
    assert len(normalized_text) == len(text)
    assert all(start < end and "\n" not in normalized_text[start:end] for start, end in spans)
    assert "".join("".join(normalized_text[a:b] for a, b in spans).split()) == "".join(
        normalized_text.split()
    )


@pytest.mark.parametrize("language", ["zh", "en"])
@seeded
@given(texts, texts)
def test_segmentation_is_batch_invariant(language, prefix, text):
    single, joined = segment_texts([text], language), segment_texts([prefix, text], language)
    start = joined.text_starts[1]
    assert joined.normalized_text[start:] == single.normalized_text
    spans = joined.clause_spans[joined.clause_spans[:, 0] >= start] - start
    assert spans.tolist() == single.clause_spans.tolist()
    for position, character in enumerate(single.normalized_text):
        if not character.isspace():
            assert joined.is_word_start[start + position] == single.is_word_start[position]


@pytest.mark.parametrize("substring", ["a", "a.", " ", "好 ", "1,", "-", "www.", "<b ", "n'", ". "])
def test_repetitive_text_does_not_backtrack(substring):
    """A backtracking pattern would not terminate."""
    text = (substring * 32_767)[:32_767]
    assert "".join(split_words([text], "en")[0]) == text.replace(" ", "")
    assert "".join(split_clauses(text)).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("segmenter", ["rjieba", "jieba"])
def test_chinese_parts_of_speech(segmenter):
    segmented = segment_texts(["我们在酒店吃的早餐很丰富。"], "zh", segmenter)
    tags = segmented.parts_of_speech[segmented.is_word_start][:-1]
    assert " ".join(PartOfSpeech(part).name.lower() for part in tags) == (
        "pronoun preposition noun verb auxiliary noun adverb adjective other"
    )


def test_english_tokens():
    assert split_words(["I can’t say it's 3.5 stars... does n't"], "en") == [
        ["i", "ca", "n't", "say", "it", "'s", "3.5", "stars", "...", "does", "n't"]
    ]


def test_english_tags_match_textblob():
    from textblob.en import parser

    text = "they will gladly stay in this lovely hotel , blorping zorbly on a snarfable glorp"
    penn_tags = [tag for _, tag in parser.find_tags(text.split())]
    expected = [
        _PART_OF_SPEECH_BY_PENN_PREFIX.get(tag[:2], PartOfSpeech.OTHER) for tag in penn_tags
    ]
    segmented = segment_texts([text], "en")
    assert segmented.parts_of_speech[segmented.is_word_start][::2].tolist() == expected
    assert len(set(expected)) == len(PartOfSpeech)


@seeded
@given(texts)
def test_english_word_starts_match_tokens(text):
    segmented = segment_texts([text], "en")
    starts = [*segmented.is_word_start.nonzero()[0], None]
    tokens = [segmented.normalized_text[start:end] for start, end in itertools.pairwise(starts)]
    assert [token for token in tokens if not token.isspace()] == split_words([text], "en")[0]


@pytest.mark.parametrize("max_cache_entries", [2, 1000])
@seeded
@given(st.text("还行很久没人太多好不的花开配上a1.%, \n😀", max_size=30))
def test_cached_tags_match_rjieba(max_cache_entries, text):
    expected = [
        tokenizers._get_chinese_part_of_speech(tag) | tokenizers.WORD_START_BIT * (index == 0)
        for word, tag in rjieba.tag(text)
        for index in range(len(word))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizers, "_MAX_CACHE_ENTRIES", max_cache_entries)
        assert list(tokenizers.tag_chinese_characters(text, "rjieba")) == expected
