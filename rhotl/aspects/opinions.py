"""Joins tagged terms, topic phrases and clause scores into opinions, held as flat arrays."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from rhotl.aspects.head import NEGATIVE, NEUTRAL, OUTSIDE, POSITIVE
from rhotl.aspects.matching import PhraseMatches, match_phrases
from rhotl.aspects.tagging import ClauseScorer, TaggedTokens, decode_terms
from rhotl.aspects.topics import MAX_TOPICS, Topics
from rhotl.tabular.labels import Label
from rhotl.text.normalization import to_code_points

NO_TOPIC = -1
CHUNK_CHARACTERS = 250_000

# The weight of the clause's score in an opinion's. A user's model knows the user's domain.
_SHIPPED_CLAUSE_WEIGHT, _USER_CLAUSE_WEIGHT = 0.25, 0.5
_MAX_HEADING_TOKENS = 5
_LISTED_TERM_THRESHOLD = 0.25  # A listed phrase needs less evidence to be a term.

# Each text's status, and each one-language model with the indices of its texts.
RoutedTexts = tuple[list[str], list[tuple[ClauseScorer, list[int]]]]


class AspectModel(Protocol):
    """The members of `Classifier` that aspect extraction uses."""

    @property
    def labels(self) -> tuple[Label, ...]: ...

    def route_aspect_texts(self, texts: Sequence[str]) -> RoutedTexts:
        """Assigns each of the raw `texts` to the model of its language.

        An "ok" text is still unknown if no model gets it, or if its model knows none of its tokens.

        Raises:
            RhotlError: The model does not score clauses from negative to positive.
        """


class Opinions(NamedTuple):
    """Each field has one row for each opinion."""

    token_starts: np.ndarray
    token_ends: np.ndarray
    clause_indices: np.ndarray
    topic_indices: np.ndarray  # Into `Topics.entries`, or `NO_TOPIC`.
    is_explicit: np.ndarray  # Whether the tokens are a tagged term, not merely a topic's phrase.

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


class OpinionBatch(NamedTuple):
    """The opinions of some texts in one language, in text order."""

    tagged: TaggedTokens
    text_probabilities: np.ndarray  # [texts, classes]; NaN for a text without known tokens.
    clause_probabilities: np.ndarray  # [clauses, classes]
    is_heading: np.ndarray  # [clauses]: a form's heading, which takes the next clause's score.
    opinions: Opinions
    polarities: np.ndarray  # [opinions, 3]: negative, neutral and positive.


def find_opinions(model: ClauseScorer, texts: Sequence[str], topics: Topics) -> OpinionBatch:
    """Finds the opinions of texts in one language.

    Terms always come from the shipped network of the model's language. So a shipped `model` takes
    one pass, and a user's model a second one for its own clause and text scores.

    Args:
        model: A two-level model with ordered labels.
        texts: Raw texts whose status is "ok".
        topics: The topics to assign.

    Returns:
        The opinions, with the probabilities of their clauses and texts.
    """
    language, tagger = str(model.config.language), model.tagger
    tagged, is_shipped = tagger.tag_tokens(texts), model is tagger.model
    tokenized, encoded, results = tagged[:3]
    if not is_shipped:
        tokenized, encoded = model.featurizer.featurize_texts(texts)
        results = model.runner.compute_outputs(encoded)
    scored, is_heading = model.compute_scores(tokenized, encoded, results), _find_headings(tagged)
    text_probabilities = scored.text_probabilities
    clause_probabilities = scored.clause_probabilities[np.arange(len(is_heading)) + is_heading]

    opinions = _remove_headings(_assign_topics(tagged, topics, language, is_heading), is_heading)
    is_known = ~np.isnan(text_probabilities[:, 0]).repeat(np.diff(tagged.encoded.text_offsets))
    opinions = opinions.take(is_known[opinions.clause_indices])
    weights = np.where(is_heading, 1, _SHIPPED_CLAUSE_WEIGHT if is_shipped else _USER_CLAUSE_WEIGHT)
    polarities = _score_opinions(opinions, tagged, to_polarities(clause_probabilities), weights)
    return OpinionBatch(
        tagged, text_probabilities, clause_probabilities, is_heading, opinions, polarities
    )


def get_class_polarities(class_count: int) -> np.ndarray:
    """Returns `NEGATIVE`, `NEUTRAL` or `POSITIVE` for each of `class_count` ordered classes."""
    return NEUTRAL + np.sign(2 * np.arange(class_count) - (class_count - 1))


def to_polarities(probabilities: np.ndarray) -> np.ndarray:
    """Sums `[rows, classes]` over each polarity's classes, to `[rows, 3]`."""
    return probabilities @ np.eye(3)[get_class_polarities(probabilities.shape[1])]


def _find_headings(tagged: TaggedTokens) -> np.ndarray:
    """Marks short clauses that end in a colon, and have a next clause in their text."""
    segmented, encoded = tagged.tokenized.segmented, tagged.encoded
    last_codes = to_code_points(segmented.normalized_text)[segmented.clause_spans[:, 1] - 1]
    is_heading = (last_codes == ord(":")) & (np.diff(encoded.clause_offsets) <= _MAX_HEADING_TOKENS)
    return is_heading & ~np.isin(np.arange(len(is_heading)) + 1, encoded.text_offsets)


def _assign_topics(
    tagged: TaggedTokens, topics: Topics, language: str, is_heading: np.ndarray
) -> Opinions:
    """Gives each term its topic, and adds an opinion for each phrase outside any term."""
    starts, ends = decode_terms(tagged)
    tokens = np.arange(len(tagged.tags))
    term_of_token = starts.searchsorted(tokens, side="right") - 1
    term_of_token[tokens >= np.append(ends, 0)[term_of_token]] = -1
    is_plausible = (term_of_token >= 0) | (1 - tagged.tags[:, OUTSIDE] > _LISTED_TERM_THRESHOLD)
    matches = match_phrases(tagged.tokenized, is_plausible, topics, language)
    term_of_match = np.maximum(*term_of_token[[matches.token_starts, matches.token_ends - 1]])

    def make_opinions(
        starts: np.ndarray, ends: np.ndarray, topic_indices: np.ndarray, is_explicit: np.ndarray
    ) -> Opinions:
        clauses = tagged.encoded.clause_offsets.searchsorted(starts, side="right") - 1
        return Opinions(starts, ends, clauses, topic_indices, is_explicit)

    # The last phrase of a term is its head noun, and a weak phrase yields to any other.
    rows = np.flatnonzero(term_of_match >= 0)
    rows = rows[np.lexsort((-rows, matches.is_weak[rows]))]
    matched_terms, firsts = np.unique(term_of_match[rows], return_index=True)
    term_topics = np.full(len(starts), NO_TOPIC)
    term_topics[matched_terms] = matches.topic_indices[rows[firsts]]
    terms = make_opinions(starts, ends, term_topics, np.ones(len(starts), bool))
    unattached = PhraseMatches(*(column[term_of_match < 0] for column in matches))
    is_explicit = is_plausible[unattached.token_starts] & is_plausible[unattached.token_ends - 1]
    phrases = make_opinions(*unattached[:3], is_explicit)
    return _merge_opinions(terms, phrases, unattached.is_weak, is_heading)


def _merge_opinions(
    terms: Opinions, phrases: Opinions, is_weak: np.ndarray, is_heading: np.ndarray
) -> Opinions:
    """Keeps those of `phrases` that add a topic to their clause."""
    has_topic = terms.topic_indices != NO_TOPIC
    covered = np.append(terms.clause_indices[has_topic], phrases.clause_indices[~is_weak])
    covered = np.append(covered, covered[is_heading[covered]] + 1)
    phrases = phrases.take(~is_weak | ~np.isin(phrases.clause_indices, covered))
    term_keys, keys = (
        each.clause_indices * MAX_TOPICS + each.topic_indices for each in (terms, phrases)
    )
    keys, firsts = np.unique(keys, return_index=True)
    phrases = phrases.take(firsts[~np.isin(keys, term_keys[has_topic])])
    opinions = Opinions(*map(np.append, terms, phrases))
    return opinions.take(np.argsort(opinions.token_starts, kind="stable"))


def _remove_headings(opinions: Opinions, is_heading: np.ndarray) -> Opinions:
    """A heading is no term. The next clause inherits its first topic, if it has none."""
    clauses, has_topic = opinions.clause_indices, opinions.topic_indices != NO_TOPIC
    has_body = ~np.append(is_heading, True)[clauses + 1]
    is_inherited = has_topic & has_body & ~np.isin(clauses + 1, clauses[has_topic])
    topic_rows = np.flatnonzero(has_topic)
    is_inherited[topic_rows[1:]] &= np.diff(clauses[topic_rows]) > 0
    opinions = opinions._replace(is_explicit=opinions.is_explicit & ~is_heading[clauses])
    return opinions.take(~is_heading[clauses] | is_inherited)


def _score_opinions(
    opinions: Opinions, tagged: TaggedTokens, clause_polarities: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Mixes the clause's polarity into each opinion's, unless the clause holds opposite ones."""
    sums = np.vstack([np.zeros(3), tagged.polarities.cumsum(axis=0)])
    starts, ends, clauses = opinions[:3]
    polarities = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
    is_present = np.zeros((len(weights), 3), bool)
    is_present[clauses, polarities.argmax(axis=1)] = True
    is_mixed = is_present[:, NEGATIVE] & is_present[:, POSITIVE] & (weights < 1)
    weights = np.where(is_mixed, 0, weights)[clauses, None]
    return (1 - weights) * polarities + weights * clause_polarities[clauses]
