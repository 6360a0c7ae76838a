"""Weak labels: tags likely aspect terms in unlabelled reviews by part-of-speech patterns.

The annotated sets cover restaurants and electronics. Weak labels adapt the head to other domains.
"""

import re

import numpy as np

from rhotl.aspects.head import NEUTRAL
from rhotl.aspects.topics import load_builtin_topics, load_generic_words
from rhotl.inference import ScoredTexts
from rhotl.lexicon.lists import Cue, is_polar
from rhotl.text.tokenizers import PartOfSpeech

# Each word is one letter: N noun, L noun of a topic list, S name for the product, V verb, W verb of
# a topic list, P polar word, A adjective, D adverb or negation, C copula, T determiner, U particle,
# O "to", o other. "!" starts a clause that the model is confident is polar, and "|" any other.
_PATTERNS = {
    "zh": (
        r"(?P<term>[NLW]?[NLW]|S)D*[PA]",
        r"[PA]U(?P<term>[NL]?[NLW]|S)",
        r"[|!](?P<term>V)D+[PA]",
        r"!D?(?P<term>[NL]?[NL])[DV]",
    ),
    "en": (
        r"(?P<term>[NL]?[NLW]|S)C[DT]*[PA]",
        r"(?P<term>[NL]?[NL]|S)D*[VW]D*P",
        r"P[AT]?(?P<term>[NL]?[NLW]|S)(?![NL])",
        r"!T(?P<term>[NL]?[NL]|S)[CDV]",
        r"[PA]O(?P<term>[VW])",
    ),
}
_WORDS_BY_LETTER = {
    "C": "is are was were 's 're seems seemed feels felt looks looked sounds got gets",
    "T": "the a an this these its their my our",
    "O": "to",
    "U": "的",
    "D": "也 都 还 很 太 挺 真 真的 真是 非常 特别 比较 有点 十分 超 超级 是 还是 也是 就是",
}
_LETTERS_BY_TAG = {
    PartOfSpeech.NOUN: "N",
    PartOfSpeech.VERB: "V",
    PartOfSpeech.ADJECTIVE: "A",
    PartOfSpeech.ADVERB: "D",
}
_MIN_CLAUSE_CONFIDENCE = 0.8


def find_weak_terms(scored: ScoredTexts, language: str) -> tuple[np.ndarray, np.ndarray]:
    """Finds the nouns that are adjacent to an opinion word, or that a topic lists.

    Args:
        scored: a shipped model's outputs for some reviews.
        language: the language of the reviews.

    Returns:
        `[terms, 2]`: each term's first word and the word after its last, in text order.
        `[words]`: whether a word is a noun that no pattern decides.
    """
    letters, words = _encode_word_classes(scored, language), scored.tokenized.words
    first_words = words.starts.searchsorted(scored.tokenized.segmented.clause_spans[:, 0])
    probabilities = np.delete(scored.clause_probabilities, NEUTRAL, axis=1)
    delimiters = np.where(probabilities.max(axis=1) > _MIN_CLAUSE_CONFIDENCE, "!", "|")
    line = "".join(np.insert(letters, first_words, delimiters).tolist())
    is_word = np.insert(np.ones(len(letters), bool), first_words, False)
    is_term = np.zeros(len(line), bool)
    for pattern in _PATTERNS[language]:
        for match in re.finditer(pattern, line):
            is_term[slice(*match.span("term"))] = True
    is_in_polar_clause = np.repeat(delimiters == "!", np.diff(first_words, append=len(letters)))
    is_term[is_word] |= (letters == "L") & is_in_polar_clause
    edges = np.flatnonzero(np.diff(is_term, prepend=False, append=False))
    spans = np.append(0, is_word.cumsum())[edges].reshape(-1, 2)
    return spans, np.isin(letters, list("NLSW")) & ~is_term[is_word]


def _encode_word_classes(scored: ScoredTexts, language: str) -> np.ndarray:
    """Returns the letter of each word, `[words]`."""
    words = scored.tokenized.words
    strings = words.extract_strings(scored.tokenized.segmented.normalized_text)
    generic, topics = load_generic_words(language), load_builtin_topics(language).entries
    listed = {phrase for topic in topics for group in topic.phrase_groups for phrase in group}
    listed |= {f"{phrase}s" for phrase in listed}
    overrides = {
        **dict.fromkeys(generic["function words"], "o"),
        **dict.fromkeys(generic["subjects"], "S"),
        **dict.fromkeys(generic["opinion words"], "A"),
        **{word: key for key, line in _WORDS_BY_LETTER.items() for word in line.split()},
    }
    letters = np.array([_LETTERS_BY_TAG.get(tag, "o") for tag in PartOfSpeech])[
        words.parts_of_speech
    ]
    overridden = np.array([overrides.get(string, "") for string in strings])
    is_listed = np.array([string in listed for string in strings])
    letters = np.where(
        (overridden == "") | ((overridden == "o") & (letters != "N")),
        letters,
        overridden,
    )
    letters[is_listed & (letters == "V")] = "W"
    letters[is_listed & (letters == "N")] = "L"
    letters[is_polar(words.cues)] = "P"
    letters[words.cues == Cue.NEGATION] = "D"
    return letters
