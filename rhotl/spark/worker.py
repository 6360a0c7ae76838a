"""What runs in Spark's Python workers: loading the model, and mapping Arrow batches."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
from pyspark import TaskContext

from rhotl.classifier.base import Classifier
from rhotl.classifier.loading import load
from rhotl.classifier.pretrained import load_pretrained
from rhotl.classifier.serialization import MANIFEST_FILE
from rhotl.errors import RhotlError
from rhotl.utils.filesystem import get_committed_path
from rhotl.utils.hashing import hash_bytes

if TYPE_CHECKING:
    from rhotl.aspects.extraction import TopicsLike

_MAX_CACHED_MODELS = 4

ComputeColumns = Callable[[Classifier, list[str]], Sequence[Any]]


class ModelReference(NamedTuple):
    """All that a task receives of its model. The default refers to the shipped models.

    Attributes:
        path: An absolute or `gs://` directory.
        digest: Of its manifest, so that a model retrained at `path` is not taken from the cache.
    """

    path: str | None = None
    digest: str | None = None


def hash_manifest(path: str) -> str:
    """Returns a digest that covers the settings and all files of the model at `path`."""
    return hash_bytes(get_committed_path(path, MANIFEST_FILE).read_bytes())


@functools.lru_cache(_MAX_CACHED_MODELS)
def load_worker_model(reference: ModelReference) -> Classifier:
    """Loads a model once per process; Spark reuses a Python worker for many tasks."""
    if reference.path is None:
        return load_pretrained()
    try:
        model = load(reference.path)
    except RhotlError as error:
        raise RhotlError(f"{error} Every executor must be able to read this path.") from error
    if hash_manifest(reference.path) != reference.digest:
        raise RhotlError(
            f"The model at {reference.path} differs from the one that the driver read there; "
            "save each model to a directory of its own, and build the data frame again."
        )
    return model


def append_columns(
    reference: ModelReference,
    compute_columns: ComputeColumns,
    text_index: int,
    result_schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Runs the model on one partition.

    Args:
        reference: The model.
        compute_columns: Returns the values of each result column for some texts.
        text_index: The index of the text column.
        result_schema: The names and types of the result columns.
        batches: The rows of one partition.

    Yields:
        Each batch, with the results as further columns.
    """
    _limit_jax_to_task()
    for batch in batches:
        # Spark does not validate its strings, and itself shows invalid UTF-8 as U+FFFD.
        encoded_texts = batch.column(text_index).cast(pa.large_binary()).to_pylist()
        texts = [(text or b"").decode(errors="replace") for text in encoded_texts]
        columns = compute_columns(load_worker_model(reference), texts)
        for field, values in zip(result_schema, columns, strict=True):
            # With from_pandas, NaN becomes null.
            batch = batch.append_column(field, pa.array(values, field.type, from_pandas=True))
        yield batch


def compute_prediction_columns(model: Classifier, texts: list[str]) -> list[Any]:
    """Returns the labels, one column of probabilities for each class, and the statuses."""
    labels, probabilities, statuses = model.classify(texts)
    convert_label = _make_label_converter(model)
    return [list(map(convert_label, labels)), *probabilities.T, statuses]


def compute_aspect_columns(
    model: Classifier, texts: list[str], topics: "TopicsLike | None"
) -> list[Any]:
    """Returns each text's aspects, as dicts, and the statuses."""
    from rhotl.aspects import extract_review_aspects  # Imports JAX, which a baseline does not need.

    reviews = extract_review_aspects(model, texts, topics)
    convert_label = _make_label_converter(model)
    aspects = [
        [
            {**dataclasses.asdict(aspect), "label": convert_label(aspect.label)}
            for aspect in review.aspects
        ]
        for review in reviews
    ]
    return [aspects, [review.status for review in reviews]]


def infer_label_type(labels: Iterable[object]) -> type:
    """Returns `bool`, `int`, `float` or `str`: the narrowest type that holds all `labels`."""
    types = set(map(type, labels))
    if len(types) == 1:
        return types.pop()
    return float if types == {int, float} else str


def _make_label_converter(model: Classifier) -> Callable[[Any], Any]:
    label_type = infer_label_type(model.labels)
    return {label: label_type(label) for label in model.labels}.get


def _limit_jax_to_task() -> None:
    """JAX reads these on first use; by default it takes every core and most of a GPU."""
    if context := TaskContext.get():
        os.environ.setdefault("PJRT_NPROC", str(context.cpus()))
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
