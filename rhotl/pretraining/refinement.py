"""The student's last stage: model-written sentences, with a replay of the corpus.

Reviews seldom state a fact without an opinion, so the first stage reads topic words as polar.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rhotl.aspects.head import NEGATIVE, NEUTRAL, POSITIVE
from rhotl.classifier.neural import NeuralClassifier
from rhotl.datasets.dataset import Examples
from rhotl.features.batching import Targets
from rhotl.features.featurizer import EncodedTexts
from rhotl.lexicon.lists import Cue
from rhotl.pretraining.corpus import Corpus
from rhotl.pretraining.sources import GENERATED, WRITTEN
from rhotl.pretraining.student import fit_student, propagate_text_targets
from rhotl.runtime.context import RunContext
from rhotl.text.segmentation import split_clauses
from rhotl.text.tokenizers import PartOfSpeech

_REVIEW_COUNT, _GENERATED_COUNT, _VALIDATION_REVIEW_COUNT = 50_000, 35_000, 1000
_SENTENCE_REPEATS, _VALIDATION_INTERVAL = 6, 10
_RATING_WEIGHT = 0.5  # In a review's target; the rest is the first stage's prediction.
_MIN_CLAUSE_CONFIDENCE = 0.85
_NOUN_REPLACEMENT_PROBABILITY = 0.35
_CONTRAST_COUNT, _CONTRAST_SOURCE_COUNT, _MIN_CONTRAST_CONFIDENCE = 10_000, 8000, 0.9
_CONTRAST_CLAUSE_LENGTHS = {"zh": range(4, 16), "en": range(12, 60)}
_CONTRAST_TEMPLATES = {
    "zh": "{}，但是{} | {}，但{} | {}，不过{} | {}，可是{} | {}，然而{} | "
    "虽然{}，但是{} | 虽然{}，不过{}",
    "en": "{}, but {} | {} but {} | {}, yet {} | {}. however, {} | although {}, {}",
}
_RECIPE = {"batch_size": 256, "learning_rate": 0.002, "epochs": 1}


def refine_student(
    model: NeuralClassifier, corpus: Corpus, sentences: Examples, run: RunContext
) -> NeuralClassifier:
    """Continues training, with model-written texts as over half of the rows.

    Args:
        model: The result of `train_student`.
        corpus: Its corpus, a sample of which is replayed so that reviews are not forgotten.
        sentences: Further model-written texts. A tenth of them validates.
        run: Checkpoints and progress.

    Returns:
        The refined model.
    """
    rng = np.random.default_rng(model.config.seed)
    is_review = (corpus.ratings != "") & ~corpus.is_model_written
    is_held_out = np.arange(len(sentences)) % _VALIDATION_INTERVAL == 0
    written = sentences.take(np.flatnonzero(~is_held_out)) + corpus.sample_examples(
        corpus.sources == WRITTEN, "train", rng
    )
    reviews = corpus.sample_examples(is_review, "train", rng, _REVIEW_COUNT)
    generated = corpus.sample_examples(corpus.sources == GENERATED, "train", rng, _GENERATED_COUNT)
    contrasts = make_contrasts(
        model, [*reviews.texts[:_CONTRAST_SOURCE_COUNT], *written.texts], rng
    )
    examples = sum([written] * _SENTENCE_REPEATS, reviews + generated + contrasts)
    validation = (
        sentences.take(np.flatnonzero(is_held_out))
        + corpus.sample_examples(corpus.sources == WRITTEN, "validation", rng)
        + corpus.sample_examples(
            is_review & corpus.is_polar, "validation", rng, _VALIDATION_REVIEW_COUNT
        )
    )

    def encode_texts(texts: Sequence[str]) -> EncodedTexts:
        return model.featurizer.featurize_texts(texts)[1]

    encoded = encode_texts(examples.texts)
    is_written = np.arange(len(examples)) >= len(reviews)
    is_factual = is_written & (examples.classes == NEUTRAL)
    targets = _make_targets(model, encoded, examples.targets, is_written, is_factual)
    config = dataclasses.replace(model.config, **_RECIPE)  # type: ignore[arg-type]
    return fit_student(
        dataclasses.replace(model, config=config),
        (replace_nouns(encoded, is_factual, rng), targets),
        (encode_texts(validation.texts), validation.targets),
        run,
    )


def make_contrasts(
    model: NeuralClassifier, texts: Sequence[str], rng: np.random.Generator
) -> Examples:
    """Joins clauses of opposite polarity by a conjunction of contrast.

    Args:
        model: Classifies the clauses.
        texts: The texts to take clauses from.
        rng: Samples the clauses and templates.

    Returns:
        The joined texts, each with the class of its second clause.
    """
    language = str(model.config.language)
    clauses = [clause.strip(" ,.!;，。！；") for text in texts for clause in split_clauses(text)]
    clauses = [clause for clause in clauses if len(clause) in _CONTRAST_CLAUSE_LENGTHS[language]]
    is_confident = model.predict_proba(clauses) > _MIN_CONTRAST_CONFIDENCE
    indices = {label: np.flatnonzero(is_confident[:, label]) for label in (NEGATIVE, POSITIVE)}
    has_both_classes = all(map(len, indices.values()))  # Not so after a tiny corpus.
    classes = rng.choice([NEGATIVE, POSITIVE], _CONTRAST_COUNT if has_both_classes else 0)
    templates = _CONTRAST_TEMPLATES[language].split(" | ")
    contrasts = [
        str(rng.choice(templates)).format(
            clauses[rng.choice(indices[POSITIVE - label])], clauses[rng.choice(indices[label])]
        )
        for label in classes.tolist()
    ]
    return Examples.from_classes(contrasts, classes.tolist(), len(model.labels))


def replace_nouns(
    encoded: EncodedTexts, mask: np.ndarray, rng: np.random.Generator
) -> EncodedTexts:
    """Replaces a random fraction of the unlisted nouns by other such nouns.

    A factual sentence stays factual, and the network sees many more topics in neutral use.

    Args:
        encoded: The features of the texts.
        mask: bool `[texts]`, true for the texts to change.
        rng: Samples the nouns and their replacements.

    Returns:
        `encoded`, with new token ids.
    """
    ids, cues, parts_of_speech = encoded.tokens
    is_noun = (parts_of_speech == PartOfSpeech.NOUN) & (cues == Cue.OTHER)
    is_selected = is_noun & mask.repeat(encoded.compute_sizes().token_counts)
    is_selected &= rng.random(len(ids)) < _NOUN_REPLACEMENT_PROBABILITY
    ids = ids.copy()
    ids[is_selected] = rng.choice(ids[is_noun], is_selected.sum())
    return dataclasses.replace(encoded, tokens=encoded.tokens._replace(ids=ids))


def _make_targets(
    model: NeuralClassifier,
    encoded: EncodedTexts,
    labels: np.ndarray,
    is_written: np.ndarray,
    is_factual: np.ndarray,
) -> Targets:
    """Mixes `labels` with predictions. A clause's own prediction is kept only if confident."""
    weights = np.where(is_written, 0.98, _RATING_WEIGHT)[:, None]
    texts = weights * labels + (1 - weights) * model.predict_encoded(encoded)
    clauses = model.predict_encoded(encoded.split_into_clauses())
    clauses[clauses.max(axis=1) < _MIN_CLAUSE_CONFIDENCE] = 0
    return propagate_text_targets(texts, clauses, encoded.text_offsets, is_factual)
