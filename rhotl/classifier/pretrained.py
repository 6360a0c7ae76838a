"""The shipped Chinese and English models, and the classifier that routes texts between them."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from etils import epath

from rhotl.classifier.base import Classifier, Explanation, get_text_statuses
from rhotl.classifier.loading import load
from rhotl.classifier.serialization import SerializedModel
from rhotl.config import LANGUAGES, POLARITY_LABELS, Config
from rhotl.datasets.dataset import convert_texts
from rhotl.errors import RhotlError, require_choice
from rhotl.text.detection import detect_text_languages

if TYPE_CHECKING:
    from rhotl.aspects.opinions import RoutedTexts
    from rhotl.classifier.neural import NeuralClassifier


def load_pretrained(language: str | None = None) -> Classifier:
    """Loads a model that ships with rhotl. It needs no network, and is read from disk only once.

    Args:
        language: "zh" or "en". With None, each text goes to the model of its language.

    Returns:
        A classifier whose labels are "negative", "neutral" and "positive".
    """
    if language is None:
        return LanguageRouter(Config(unit="subword"), POLARITY_LABELS, ordered=True)
    require_choice("language", language, LANGUAGES)
    return _load_language_model(language)


def load_model(model_dir: epath.PathLike | None) -> Classifier:
    """Returns the model saved in `model_dir` or, for None, the shipped models."""
    if model_dir == "":  # As from an unset shell variable.
        raise RhotlError(
            "--model_dir is empty; give a directory, or omit it for the shipped models."
        )
    return load_pretrained() if model_dir is None else load(model_dir)


def _group_by_language(texts: Sequence[str]) -> dict[str, list[int]]:
    """Returns the indices of the texts that each shipped model reads.

    A text with no word, such as an emoji, goes to the English model. A text in a third language is
    in no group.
    """
    groups: dict[str, list[int]] = {}
    for index, language in enumerate(detect_text_languages(texts)):
        groups.setdefault(language or "en", []).append(index)
    return {language: rows for language, rows in groups.items() if language in LANGUAGES}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class LanguageRouter(Classifier):
    """Sends each text to the shipped model of its language, which is loaded on first use."""

    def explain_all(self, texts: Iterable[str | None]) -> list[Explanation]:
        strings = convert_texts(texts)
        explanations = [Explanation(text, "unknown") for text in strings]
        for language, rows in _group_by_language(strings).items():
            results = _load_language_model(language).explain_all([strings[row] for row in rows])
            for row, explanation in zip(rows, results, strict=True):
                explanations[row] = explanation
        return explanations

    def route_aspect_texts(self, texts: Sequence[str]) -> "RoutedTexts":
        statuses = get_text_statuses(texts, language=None)
        rows = [row for row, status in enumerate(statuses) if status == "ok"]
        groups = _group_by_language([texts[row] for row in rows])
        return statuses, [
            (_load_language_model(language), [rows[index] for index in indices])
            for language, indices in sorted(groups.items())
        ]

    def warm_up(self) -> None:
        for language in LANGUAGES:
            _load_language_model(language).warm_up()

    def __repr__(self) -> str:
        return f"<rhotl pretrained models, {' and '.join(LANGUAGES)}, labels {self.labels}>"

    @classmethod
    def deserialize(cls, contents: SerializedModel) -> NoReturn:
        raise NotImplementedError

    def _collect_state(self) -> tuple[Mapping[str, Any], Mapping[str, np.ndarray]]:
        raise RhotlError(
            "load_pretrained() holds two models; to save one, pass language='zh' or 'en'."
        )

    def _compute_probabilities(self, texts: Sequence[str]) -> np.ndarray:
        probabilities = np.full((len(texts), len(self.labels)), np.nan)
        for language, rows in _group_by_language(texts).items():
            model = _load_language_model(language)
            probabilities[rows] = model._compute_probabilities([texts[row] for row in rows])
        return probabilities


def _load_language_model(language: str) -> "NeuralClassifier":
    from rhotl.classifier.neural import load_shipped_model  # Deferred: JAX is slow to import.

    return load_shipped_model(language)
