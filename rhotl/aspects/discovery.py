"""Discovers the topics that are particular to a set of reviews."""

import random
from collections.abc import Iterable, Sequence

import numpy as np

from rhotl.aspects.candidates import Candidate, find_candidates
from rhotl.aspects.opinions import NO_TOPIC, AspectModel, find_opinions
from rhotl.aspects.tagging import ClauseScorer
from rhotl.aspects.topics import Topic, Topics, load_builtin_topics
from rhotl.datasets.dataset import convert_texts
from rhotl.utils.iteration import iter_chunks

MAX_SAMPLE_CHARACTERS = 1_600_000  # For each language.
MAX_DISCOVERED_TOPICS = 30  # For each language.

_MIN_REVIEW_COUNT, _MIN_REVIEW_FRACTION = 3, 0.001
_MIN_NEW_FRACTION = 0.5  # Of a topic's clauses, which no other topic may cover.
_LENGTH_BONUS = 1.5  # For each further word, so that 黑下巴 comes before 下巴.


def discover_topics(model: AspectModel, texts: Iterable[str | None]) -> Topics:
    """Discovers what a set of reviews is about, beyond the common review topics.

    Repeated texts count once. Beyond `MAX_SAMPLE_CHARACTERS`, a seeded sample is read.

    Args:
        model: A two-level model with ordered labels, which classifies the clauses.
        texts: Raw reviews.

    Returns:
        The common topics of the languages of `texts`, followed by the discovered ones.
    """
    distinct_texts = sorted(set(convert_texts(texts)))
    random.Random(0).shuffle(distinct_texts)
    entries: dict[str, Topic] = {}
    for language_model, rows in model.route_aspect_texts(distinct_texts)[1]:
        topics = list(load_builtin_topics(str(language_model.config.language)).entries)
        if rows:
            chunks = iter_chunks((distinct_texts[row] for row in rows), MAX_SAMPLE_CHARACTERS)
            topics += _discover_new_topics(language_model, next(chunks))
        for topic in topics:
            entries[topic.name] = _join_topics(entries.get(topic.name), topic)
    return Topics(tuple(entries.values()))


def _discover_new_topics(model: ClauseScorer, texts: Sequence[str]) -> list[Topic]:
    """Selects candidates greedily, by the number of reviews that they support."""
    language = str(model.config.language)
    batch = find_opinions(model, texts, load_builtin_topics(language))
    if not len(batch.is_heading):
        return []
    min_review_count = max(_MIN_REVIEW_COUNT, round(_MIN_REVIEW_FRACTION * len(texts)))
    vocabulary = model.tagger.model.featurizer.vocabulary
    candidates = find_candidates(batch, vocabulary, language, min_review_count)
    candidates.sort(key=lambda each: -each.review_count * _LENGTH_BONUS ** len(each.stems))
    is_covered = np.zeros(len(batch.is_heading), bool)
    is_covered[batch.opinions.clause_indices[batch.opinions.topic_indices != NO_TOPIC]] = True
    groups: list[list[Candidate]] = []
    for candidate in candidates:
        group = next((each for each in groups if _is_variant(candidate, each[0])), None)
        if group is None:
            is_new = ~is_covered[candidate.clause_indices]
            if len(groups) == MAX_DISCOVERED_TOPICS or is_new.mean() < _MIN_NEW_FRACTION:
                continue
            groups.append(group := [])
        group.append(candidate)
        is_covered[candidate.clause_indices] = True
    return list(map(_make_topic, groups))


def _is_variant(candidate: Candidate, head: Candidate) -> bool:
    """Whether `candidate` contains `head` (呕吐, 吐), abbreviates it (头屑, 头皮屑), or is
    most often a part of it (下巴, 黑下巴).
    """
    stems, head_stems = map(_join_stems, (candidate, head))
    is_abbreviation = len(head_stems) == 3 and stems.endswith(head_stems[::2])
    if head_stems in stems or (is_abbreviation and not stems.isascii()):
        return True
    return (
        stems in head_stems
        and 2 * np.isin(candidate.clause_indices, head.clause_indices).mean() > 1
    )


def _join_stems(candidate: Candidate) -> str:
    return "".join(f" {stem} " if stem.isascii() else stem for stem in candidate.stems)


def _make_topic(variants: Sequence[Candidate]) -> Topic:
    """Leaves out a variant whose words include an earlier one's, which matches there anyway."""
    spellings: dict[bool, list[str]] = {True: [], False: []}
    for index, variant in enumerate(variants):
        is_redundant = any(
            set(other.stems) < set(variant.stems) and other.is_complaint >= variant.is_complaint
            for other in variants[:index]
        )
        if not is_redundant:
            spellings[variant.is_complaint] += variant.spellings
    return Topic(variants[0].spellings[0], tuple(spellings[True]), tuple(spellings[False]))


def _join_topics(first: Topic | None, second: Topic) -> Topic:
    """Joins two topics of one name."""
    if first is None:
        return second
    groups = zip(first.phrase_groups, second.phrase_groups, strict=True)
    return Topic(first.name, *(tuple(dict.fromkeys(one + other)) for one, other in groups))
