"""A classifier that combines a featurizer, a network, an n-gram model and their calibration."""

import dataclasses
import functools
import importlib.resources
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from flax import traverse_util

from rhotl.baselines.ngrams import NgramModel
from rhotl.classifier.base import Classifier, Explanation, get_text_statuses
from rhotl.classifier.calibration import CalibratedEnsemble
from rhotl.classifier.explanation import build_explanations, gather_clause_values
from rhotl.classifier.serialization import NETWORK_DOCUMENT, SerializedModel, read_model_files
from rhotl.datasets.dataset import convert_texts
from rhotl.embeddings.senses import SenseDisambiguator
from rhotl.errors import RhotlError
from rhotl.features.featurizer import EncodedTexts, Featurizer, TokenizedTexts
from rhotl.features.vocabulary import Vocabulary
from rhotl.inference import (
    BatchResults,
    InferenceRunner,
    ScoredTexts,
    compile_batch_shapes,
    extract_text_logits,
    softmax,
)
from rhotl.lexicon.lists import Lexicon
from rhotl.models.base import Network, Variables, to_class_logits
from rhotl.models.registry import make_network
from rhotl.utils.iteration import iter_chunks

if TYPE_CHECKING:
    from rhotl.aspects.opinions import RoutedTexts
    from rhotl.aspects.tagging import Tagger

INFERENCE_CHUNK_CHARACTERS = 50_000  # Featurized at once, while the network runs on the last chunk.
_MAX_EXPLAINED_CHARACTERS = 240_000
_SENSES_KEY = "senses"  # Of the disambiguator's words and arrays in a saved model.
_LOAD_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NeuralClassifier(Classifier):
    """A trained network with everything that inference needs.

    Attributes:
        featurizer: Converts texts to the network's inputs.
        variables: The network's Flax variables, as NumPy arrays.
        has_clause_labels: Whether the clause head was trained on labels.
        ngrams: A linear model whose margins are added to the network's logits.
        ensemble: The weights and bias of that sum.
        network_class: The user's own network, if it has one.
    """

    featurizer: Featurizer
    variables: Variables
    has_clause_labels: bool
    ngrams: NgramModel | None = None
    ensemble: CalibratedEnsemble | None = None
    network_class: type[Network] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Omits the cached properties, so that a copy holds no device arrays."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def lexicon(self) -> Lexicon:
        return self.featurizer.lexicon

    @property
    def vocabulary(self) -> Vocabulary:
        return self.featurizer.vocabulary

    @property
    def can_explain(self) -> bool:
        """Whether the network is the built-in two-level one."""
        return self.config.spec.has_clause_level and self.network_class is None

    @functools.cached_property
    def network(self) -> Network:
        return make_network(self.config, len(self.vocabulary), len(self.labels), self.network_class)

    @functools.cached_property
    def runner(self) -> InferenceRunner:
        return InferenceRunner(self.network, self.variables)

    @property
    def tagger(self) -> "Tagger":
        """The shipped aspect tagger of the model's language."""
        return _load_shipped_tagger(str(self.config.language))

    def combine_probabilities(self, component_logits: Sequence[np.ndarray]) -> np.ndarray:
        """Returns calibrated probabilities `[texts, classes]` from `compute_component_logits`."""
        ensemble = self.ensemble
        return softmax(
            ensemble.combine_logits(component_logits) if ensemble else component_logits[0]
        )

    def compute_component_logits(
        self, chunks: Iterable[EncodedTexts], text_count: int
    ) -> list[np.ndarray]:
        """Runs the network and the n-gram model.

        Args:
            chunks: The features of the texts, possibly computed lazily.
            text_count: The number of texts in all chunks.

        Returns:
            The network's logits and any n-gram margins, each `[text_count, classes]`.
        """
        margins = []

        def iter_scored_chunks() -> Iterator[EncodedTexts]:
            for chunk in chunks:
                yield chunk
                margins.append(self._compute_ngram_margins(chunk))  # Overlaps with the network.

        logits = self.runner.compute_logits(iter_scored_chunks(), text_count)
        return [logits, *map(np.vstack, zip(*margins, strict=True))]

    def predict_encoded(self, encoded: EncodedTexts) -> np.ndarray:
        """Returns the calibrated probabilities `[texts, classes]` of featurized texts."""
        return self.combine_probabilities(self.compute_component_logits([encoded], len(encoded)))

    def score_texts(self, texts: Sequence[str]) -> ScoredTexts:
        """Featurizes raw `texts`, runs the network, and returns `compute_scores` of the results."""
        tokenized, encoded = self.featurizer.featurize_texts(texts)
        return self.compute_scores(tokenized, encoded, self.runner.compute_outputs(encoded))

    def compute_scores(
        self, tokenized: TokenizedTexts, encoded: EncodedTexts, results: BatchResults
    ) -> ScoredTexts:
        """Converts the two-level network's outputs to probabilities of texts and of clauses.

        Args:
            tokenized: The first result of `featurizer.featurize_texts`.
            encoded: The second.
            results: The network's outputs, as `runner.compute_outputs(encoded)` gives them.

        Returns:
            The arguments together with the calibrated probabilities.
        """
        logits = np.empty((len(encoded), len(self.labels)), np.float32)
        for plan, outputs in results:
            rows = plan.text_indices
            logits[rows] = extract_text_logits(self.network, outputs, len(rows))
        logits[~self.featurizer.has_known_tokens(tokenized, encoded)] = np.nan
        return ScoredTexts(
            tokenized,
            encoded,
            results,
            self.combine_probabilities([logits, *self._compute_ngram_margins(encoded)]),
            self._compute_clause_probabilities(encoded, results),
        )

    def explain_all(self, texts: Iterable[str | None]) -> list[Explanation]:
        if self.network_class:
            raise RhotlError(
                f"A custom network, {self.network_class.__name__}, has no explanations."
            )
        if not self.can_explain:
            return super().explain_all(texts)
        chunks = iter_chunks(convert_texts(texts), _MAX_EXPLAINED_CHARACTERS)
        return [explanation for chunk in chunks for explanation in self._explain_chunk(chunk)]

    def route_aspect_texts(self, texts: Sequence[str]) -> "RoutedTexts":
        if not self.can_explain:
            return super().route_aspect_texts(texts)
        if not self.ordered:
            raise RhotlError(
                f"The labels {self.labels} have no known order from negative to positive, which "
                "aspects need; train with --label_order, or use the shipped models."
            )
        statuses = get_text_statuses(texts, self.config.language)
        return statuses, [(self, [row for row, status in enumerate(statuses) if status == "ok"])]

    def warm_up(self) -> None:
        super().warm_up()
        compile_batch_shapes(self.runner.run_batch)

    @classmethod
    def deserialize(cls, contents: SerializedModel) -> Self:
        documents, disambiguator = contents.documents, None
        flat_arrays = {  # The pretrained models store their embeddings in half precision.
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in contents.arrays.items()
        }
        arrays = traverse_util.unflatten_dict(flat_arrays, sep="/")
        if _SENSES_KEY in documents:
            disambiguator = SenseDisambiguator.from_arrays(
                documents[_SENSES_KEY], arrays.pop(_SENSES_KEY)
            )
        ngrams, ensemble = arrays.pop("ngrams", None), arrays.pop("blend", None)
        featurizer = Featurizer(
            contents.config,
            Lexicon.from_json(documents["lexicon"]),
            Vocabulary(tuple(documents["vocabulary"])),
            disambiguator,
        )
        return cls(
            contents.config,
            contents.labels,
            contents.ordered,
            featurizer,
            arrays,
            documents["training"]["clause_labels"],
            NgramModel.from_arrays(ngrams) if ngrams else None,
            CalibratedEnsemble.from_arrays(ensemble) if ensemble else None,
        )

    def _collect_state(self) -> tuple[Mapping[str, Any], Mapping[str, np.ndarray]]:
        documents = {
            "lexicon": self.lexicon.to_json(),
            "vocabulary": self.vocabulary.tokens,
            "training": {"clause_labels": self.has_clause_labels},
        }
        if self.network_class:  # Only its name: loading never imports code.
            documents[NETWORK_DOCUMENT] = {"class": self.network_class.__name__}
        arrays = dict(self.variables)
        if disambiguator := self.featurizer.disambiguator:
            documents[_SENSES_KEY] = disambiguator.words.tokens
            arrays[_SENSES_KEY] = disambiguator.to_arrays()
        if self.ngrams:
            arrays["ngrams"] = self.ngrams.to_arrays()
        if self.ensemble:
            arrays["blend"] = self.ensemble.to_arrays()
        return documents, traverse_util.flatten_dict(arrays, sep="/")

    def _compute_probabilities(self, texts: Sequence[str]) -> np.ndarray:
        known_masks = []

        def iter_encoded_chunks() -> Iterator[EncodedTexts]:
            for chunk in iter_chunks(texts, INFERENCE_CHUNK_CHARACTERS):
                tokenized, encoded = self.featurizer.featurize_texts(chunk)
                known_masks.append(self.featurizer.has_known_tokens(tokenized, encoded))
                yield encoded

        logits = self.compute_component_logits(iter_encoded_chunks(), len(texts))
        probabilities = self.combine_probabilities(logits)
        probabilities[~np.concatenate(known_masks)] = np.nan
        return probabilities

    def _compute_ngram_margins(self, encoded: EncodedTexts) -> list[np.ndarray]:
        if not self.ngrams:
            return []
        return [self.ngrams.compute_margins(self.featurizer.to_ngram_tokens(encoded))]

    def _compute_clause_probabilities(
        self, encoded: EncodedTexts, results: BatchResults
    ) -> np.ndarray:
        clauses = encoded.split_into_clauses()
        if not self.has_clause_labels:
            # The clause head is unsupervised, so each clause is classified as a separate text.
            return self.predict_encoded(clauses)
        head, class_count = self.config.head, len(self.labels)
        logits = gather_clause_values(
            results,
            lambda outputs: to_class_logits(head, class_count, np.asarray(outputs.clause_logits)),
            (len(clauses), class_count),
        )
        if not self.ensemble:
            return softmax(logits)
        # The ensemble's bias reflects the class frequencies of texts, not of clauses.
        component_logits = [logits, *self._compute_ngram_margins(clauses)]
        return softmax(self.ensemble.combine_logits(component_logits) - self.ensemble.bias)

    def _explain_chunk(self, texts: Sequence[str]) -> list[Explanation]:
        statuses = get_text_statuses(texts, self.config.language)
        valid_texts = [
            text if status == "ok" else "" for text, status in zip(texts, statuses, strict=True)
        ]
        scored = self.score_texts(valid_texts)
        explanations = build_explanations(valid_texts, scored, self.labels, self.ordered)
        return [
            explanation if status == "ok" else Explanation(text, status)
            for text, status, explanation in zip(texts, statuses, explanations, strict=True)
        ]


def load_shipped_model(language: str) -> NeuralClassifier:
    """Returns the shipped model of `language`, "zh" or "en"; all threads get one instance."""
    with _LOAD_LOCK:
        return _read_shipped_model(language)


@functools.cache
def _read_shipped_model(language: str) -> NeuralClassifier:
    # Unlike `rhotl.load`, this does not trace the network to check the shapes of the weights.
    directory = str(importlib.resources.files("rhotl.pretrained") / language)
    return NeuralClassifier.deserialize(read_model_files(directory))


@functools.cache
def _load_shipped_tagger(language: str) -> "Tagger":
    from rhotl.aspects.tagging import Tagger, read_shipped_head  # Deferred: slow to import.

    return Tagger(load_shipped_model(language), read_shipped_head(language))
