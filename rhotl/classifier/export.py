"""A trained model as one pure JAX function, and its serialization with `jax.export`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int

from rhotl.baselines.ngrams import MAX_NGRAM_LENGTH, NgramModel
from rhotl.classifier.base import Classifier, get_text_statuses
from rhotl.classifier.neural import NeuralClassifier
from rhotl.datasets.dataset import convert_texts
from rhotl.errors import RhotlError
from rhotl.features.bucketing import round_up_to_bucket
from rhotl.features.featurizer import ClauseFeatures, TokenFeatures
from rhotl.features.packing import Batch
from rhotl.models.base import to_class_logits
from rhotl.utils.filesystem import write_atomically

EXPORT_PLATFORMS = ("cpu", "cuda", "tpu")
# The int32 arrays that the function takes, and their symbolic shapes.
FEATURE_SHAPES = {
    "token_ids": "texts, tokens",
    "cues": "texts, tokens",
    "parts_of_speech": "texts, tokens",
    "clause_of_token": "texts, tokens",
    "first_conjunctions": "texts, clauses",
    "last_conjunctions": "texts, clauses",
    "ngram_ids": "texts, ngram_tokens",
    "is_valid": "texts",
}
_PADDING = -1

Features = Mapping[str, Any]


def make_features(model: Classifier, texts: Iterable[str | None]) -> dict[str, np.ndarray]:
    """Computes the input of `make_predict_function(model)`: one padded row for each text.

    Args:
        model: A neural classifier.
        texts: A list or column of texts. Rows are as long as the longest, so pass large inputs in
            chunks.

    Returns:
        The int32 arrays of `FEATURE_SHAPES`, padded with -1 to lengths that are powers of two.
        "is_valid" is 0 for a text that gets no label.
    """
    featurizer, strings = _require_network(model).featurizer, convert_texts(texts)
    is_ok = np.array(get_text_statuses(strings, model.config.language), str) == "ok"
    tokenized, encoded = featurizer.featurize_texts(
        [text if ok else "" for text, ok in zip(strings, is_ok, strict=True)]
    )
    characters = featurizer.to_ngram_tokens(encoded)
    text_offsets, clause_lengths = encoded.text_offsets, np.diff(encoded.clause_offsets)
    clause_indices = np.arange(text_offsets[-1]) - text_offsets[:-1].repeat(np.diff(text_offsets))
    token_offsets = encoded.clause_offsets[text_offsets]
    return {
        "token_ids": _pad_rows(encoded.tokens.ids, token_offsets),
        "cues": _pad_rows(encoded.tokens.cues, token_offsets),
        "parts_of_speech": _pad_rows(encoded.tokens.parts_of_speech, token_offsets),
        "clause_of_token": _pad_rows(clause_indices.repeat(clause_lengths), token_offsets),
        "first_conjunctions": _pad_rows(encoded.clauses.first_conjunctions, text_offsets),
        "last_conjunctions": _pad_rows(encoded.clauses.last_conjunctions, text_offsets),
        "ngram_ids": _pad_rows(characters.tokens.ids, characters.clause_offsets[text_offsets]),
        "is_valid": featurizer.has_known_tokens(tokenized, encoded).astype(np.int32),
    }


def make_predict_function(model: Classifier) -> Callable[[Features], Float[Array, "texts classes"]]:
    """Builds a pure function, for `jit` and `vmap`, that closes over the model's weights.

    Args:
        model: A neural classifier.

    Returns:
        A function from the result of `make_features` to the calibrated probabilities
        `[texts, classes]` of `model.predict_proba`, in float32.
    """
    classifier = _require_network(model)
    network, ngrams, ensemble = classifier.network, classifier.ngrams, classifier.ensemble

    def predict_proba(features: Features) -> Array:
        arrays = {name: jnp.asarray(features[name]) for name in FEATURE_SHAPES}
        variables = jax.tree.map(jnp.asarray, classifier.variables)
        outputs: Any = network.apply(variables, _to_batch(arrays))
        logits = [to_class_logits(model.config.head, len(model.labels), outputs.text_logits)]
        if ngrams:
            logits.append(_compute_ngram_margins(ngrams, arrays["ngram_ids"]))
        combined = logits[0]
        if ensemble:
            weights, bias = (jnp.asarray(array, jnp.float32) for array in ensemble)
            combined = (weights[:, None, None] * jnp.stack(logits)).sum(axis=0) + bias
        return jnp.where(arrays["is_valid"][:, None] > 0, jax.nn.softmax(combined), jnp.nan)

    return predict_proba


def export_model(model: Classifier, path: epath.PathLike, overwrite: bool = False) -> None:
    """Serializes `make_predict_function(model)` for CPU, CUDA and TPU, with symbolic shapes.

    Args:
        model: A neural classifier.
        path: The file to write, for `jax.export.deserialize`.
        overwrite: Whether to replace an existing file.
    """
    scope = jax.export.SymbolicScope()
    specs = {
        name: jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), jnp.int32)
        for name, shape in FEATURE_SHAPES.items()
    }
    function = jax.jit(make_predict_function(model))
    with write_atomically(path, overwrite) as temporary_path:
        exported = jax.export.export(function, platforms=EXPORT_PLATFORMS)(specs)
        temporary_path.write_bytes(bytes(exported.serialize()))


def _require_network(model: Classifier) -> NeuralClassifier:
    if not isinstance(model, NeuralClassifier):
        raise RhotlError(
            f"Only a single network is a JAX function, and {model!r} is not one; pass a trained "
            "network, or the pretrained model of one language."
        )
    return model


def _pad_rows(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    lengths = np.diff(offsets)
    width = round_up_to_bucket(lengths.max(initial=1), 1)
    rows = np.full((len(lengths), width), _PADDING, np.int32)
    rows[np.arange(width) < lengths[:, None]] = values
    return rows


def _to_batch(features: Features) -> Batch:
    """Returns the time-major batch that has one text in each row."""
    text_count, clause_count = features["first_conjunctions"].shape
    rows, clause_of_token = jnp.arange(text_count), features["clause_of_token"].T

    def get_column_major(*names: str) -> list[Array]:
        return [jnp.maximum(features[name].T, 0) for name in names]

    return Batch(
        tokens=TokenFeatures(*get_column_major("token_ids", "cues", "parts_of_speech")),
        clause_of_token=jnp.where(
            clause_of_token == _PADDING,
            clause_count * text_count,
            clause_of_token * text_count + rows,
        ),
        clauses=ClauseFeatures(*get_column_major("first_conjunctions", "last_conjunctions")),
        text_of_clause=jnp.where(features["first_conjunctions"].T == _PADDING, text_count, rows),
        text_mask=jnp.ones(text_count, bool),
    )


def _compute_ngram_margins(
    ngrams: NgramModel, ids: Int[Array, "texts tokens"]
) -> Float[Array, "texts classes"]:
    """`NgramModel.compute_margins` in JAX. An n-gram is a row of int32 ids, which needs no x64."""
    ids = jnp.where(ids > 0, ids, _PADDING)  # An n-gram with an unknown token matches nothing.
    width = ids.shape[1]
    history = jnp.pad(ids, ((0, 0), (MAX_NGRAM_LENGTH - 1, 0)), constant_values=_PADDING)
    windows = jnp.stack([history[:, i : i + width] for i in range(MAX_NGRAM_LENGTH)], axis=-1)
    # The n-grams of each length that end at each token, right-aligned as in the table.
    queries = windows[:, :, None, :] * np.tri(MAX_NGRAM_LENGTH, dtype=np.int32)[:, ::-1]
    rows = _find_rows(jnp.asarray(ngrams.unpack_keys()), queries)
    sums = jnp.asarray(ngrams.contributions)[rows].sum(axis=(1, 2))
    return sums[:, 1:] / jnp.sqrt(jnp.maximum(sums[:, :1], 1e-12)) + ngrams.bias


def _find_rows(table: Int[Array, "rows n"], queries: Int[Array, "... n"]) -> Int[Array, "..."]:
    """Binary search in a lexicographically sorted table; `len(table)` for an absent query."""
    row_count = len(table)
    index = jnp.zeros(queries.shape[:-1], jnp.int32)
    if not row_count:
        return index
    significance = 2 ** np.arange(table.shape[1], dtype=np.int32)[::-1]

    def run_search_step(step: Array, index: Array) -> Array:
        candidate = jnp.minimum(
            index + ((1 << row_count.bit_length()) >> (step + 1)), row_count - 1
        )
        comparison = (jnp.sign(queries - table[candidate]) * significance).sum(axis=-1)
        return jnp.where(comparison >= 0, candidate, index)

    index = jax.lax.fori_loop(0, row_count.bit_length(), run_search_step, index)
    return jnp.where((table[index] == queries).all(axis=-1), index, row_count)
