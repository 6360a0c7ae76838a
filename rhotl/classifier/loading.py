"""Opens a saved model of any kind."""

import dataclasses
from typing import Any

import numpy as np
from etils import epath

from rhotl.classifier.base import Classifier
from rhotl.classifier.serialization import (
    MANIFEST_FILE,
    NETWORK_DOCUMENT,
    SerializedModel,
    describe_error,
    make_damage_error,
    read_model_files,
)
from rhotl.errors import RhotlError
from rhotl.runtime.compilation import limit_compiled_code


def load(path: epath.PathLike, network: type | None = None) -> Classifier:
    """Loads a saved model.

    Args:
        path: The directory that `rhotl train` or `model.save` wrote.
        network: The class of a custom network. A model directory holds no code.

    Returns:
        The classifier.

    Raises:
        RhotlError: `path` holds no model, a damaged one, or one of another `network`.
    """
    contents = read_model_files(path)
    _check_network_class(path, contents, network)
    try:
        # Each loader imports lazily: a baseline needs no JAX, and a network no scikit-learn.
        if contents.config.spec.is_network:
            return _load_network(contents, network)
        return _load_baseline(contents)
    except (KeyError, TypeError, ValueError) as error:
        if network:
            raise RhotlError(f"network does not match the weights at {path}: {error}.") from error
        problem = f"{MANIFEST_FILE} does not match the weights ({describe_error(error)})"
        raise make_damage_error(path, problem) from error


def _check_network_class(
    path: epath.PathLike, contents: SerializedModel, network: type | None
) -> None:
    if network is not None:
        from rhotl.models.registry import require_network_class

        require_network_class(network)
    expected = contents.documents.get(NETWORK_DOCUMENT, {}).get("class")
    if expected is None and network is not None:
        raise RhotlError(f"The model at {path} has no custom network; leave out network.")
    if expected != (network and network.__name__):
        raise RhotlError(
            f"The model at {path} has the custom network {expected!r}; load it in Python with "
            "rhotl.load(path, network=<that class>)."
        )


def _load_baseline(contents: SerializedModel) -> Classifier:
    from rhotl.classifier.baseline import deserialize_baseline

    class_count = int(contents.arrays.get("seen_classes", np.zeros(1)).max()) + 1
    if class_count > len(contents.labels):
        raise ValueError(f"{len(contents.labels)} labels for {class_count} classes")
    return deserialize_baseline(contents)


def _load_network(contents: SerializedModel, network: type | None) -> Classifier:
    import jax
    from flax.traverse_util import flatten_dict

    from rhotl.classifier.neural import NeuralClassifier
    from rhotl.features.bucketing import INFERENCE_SHAPES
    from rhotl.features.packing import make_empty_batch

    def get_shapes(variables: Any) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in flatten_dict(variables, sep="/").items()}

    limit_compiled_code()
    model = dataclasses.replace(NeuralClassifier.deserialize(contents), network_class=network)
    if model.config.head == "score" and len(model.labels) > 3:
        raise ValueError(f"{len(model.labels)} labels for a score head, which has up to 3")
    # Traced only: nothing is compiled, and no array is allocated.
    initial = jax.eval_shape(
        lambda: model.network.init(jax.random.key(0), make_empty_batch(INFERENCE_SHAPES[0]))
    )
    expected, actual = get_shapes(initial), get_shapes(model.variables)
    for name in sorted(expected.keys() | actual.keys()):
        if expected.get(name) != actual.get(name):
            raise ValueError(
                f"its settings and labels give {name} the shape {expected.get(name)}, "
                f"and the saved shape is {actual.get(name)}"
            )
    return model
