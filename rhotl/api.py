"""The Python entry points that train classifiers and embeddings."""

import contextlib
import dataclasses
import itertools
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Unpack

import jax
import optax
from etils import epath

from rhotl.classifier.base import Classifier
from rhotl.classifier.serialization import METRICS_FILE, write_model_files
from rhotl.config import Config, ConfigOverrides, TeacherConfig, get_field_names
from rhotl.datasets.dataset import Dataset, convert_texts
from rhotl.datasets.labels import LabelledTexts, make_dataset, make_examples
from rhotl.datasets.splits import drop_contained_clauses
from rhotl.embeddings.config import EmbedConfig, TokenizerConfig
from rhotl.embeddings.corpus import read_corpus_lines, tokenize_corpus
from rhotl.embeddings.model import Embeddings
from rhotl.embeddings.training import train_embeddings
from rhotl.errors import RhotlError, require_choice
from rhotl.layers.dense import BFLOAT16
from rhotl.models.base import Network
from rhotl.reporting.plots import LEARNING_CURVES_FILE, write_plots
from rhotl.runtime.checkpoints import read_fingerprint
from rhotl.runtime.compilation import limit_compiled_code
from rhotl.runtime.context import CHECKPOINT_DIRECTORY, RunContext, lock_output_directory
from rhotl.runtime.devices import is_primary_host
from rhotl.training.callbacks import Callback, open_tensorboard_callback
from rhotl.training.cross_validation import run_cross_validation
from rhotl.training.fit import fit_classifier
from rhotl.training.resources import (
    LexiconSource,
    TrainingResources,
    load_resources,
    resolve_optimizer,
    resolve_run,
)
from rhotl.utils.filesystem import encode_json, to_path, write_files_atomically


class TrainResult(NamedTuple):
    """A trained model, and the contents of its `metrics.json`."""

    classifier: Classifier
    metrics: dict[str, Any]


class TrainOptions(ConfigOverrides, total=False):
    """The keyword arguments of `train_dataset`, which documents them."""

    preset: str
    lexicon: LexiconSource
    init_from: epath.PathLike | Classifier | None
    embeddings: epath.PathLike | Embeddings | None
    unlabelled: Iterable[str]
    network: type[Network] | None
    optimizer: optax.GradientTransformation | None
    schedule: optax.Schedule | None
    callbacks: Sequence[Callback]
    tensorboard: epath.PathLike | None
    folds: int | None
    bfloat16: bool
    output: epath.PathLike | None
    resume: bool
    overwrite: bool
    show_progress: bool
    is_stop_requested: Callable[[], bool]


def train(
    texts: Iterable[str],
    labels: Iterable[Any],
    *,
    clauses: LabelledTexts | None = None,
    validation_data: LabelledTexts | None = None,
    label_order: Sequence[object] = (),
    collapse_stars: int | None = None,
    **options: Unpack[TrainOptions],
) -> Classifier:
    """Trains a classifier on texts in memory.

    Args:
        texts: The training texts.
        labels: The label of each text, or a mapping from labels to probabilities.
        clauses: A pair of clauses and their labels.
        validation_data: A pair of texts and their labels, for early stopping and calibration. By
            default a fraction of `texts` is held out.
        label_order: The labels from most negative to most positive, where that is not evident.
        collapse_stars: 2 or 3, to train on that many polarity classes instead of star ratings.
        **options: The keyword arguments of `train_dataset`, and any flag of `rhotl train` that is
            a field of `Config`, such as `epochs=5`.

    Returns:
        The trained classifier.
    """
    dataset = make_dataset(
        texts, labels, clauses=clauses, label_order=label_order, collapse_stars=collapse_stars
    )
    if validation_data is not None:
        if not (isinstance(validation_data, tuple | list) and len(validation_data) == 2):
            raise RhotlError("validation_data must be a pair: (texts, labels).")
        validation = make_examples(*validation_data, dataset.labels, label_order)
        clause_examples = drop_contained_clauses(dataset.clauses, validation)
        dataset = dataclasses.replace(dataset, validation=validation, clauses=clause_examples)
    return train_dataset(dataset, **options).classifier


def train_dataset(
    dataset: Dataset,
    *,
    preset: str = "default",
    lexicon: LexiconSource = (),
    init_from: epath.PathLike | Classifier | None = "pretrained",
    embeddings: epath.PathLike | Embeddings | None = None,
    unlabelled: Iterable[str] = (),
    network: type[Network] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    schedule: optax.Schedule | None = None,
    callbacks: Sequence[Callback] = (),
    tensorboard: epath.PathLike | None = None,
    folds: int | None = None,
    bfloat16: bool = False,
    output: epath.PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    show_progress: bool = False,
    is_stop_requested: Callable[[], bool] = lambda: False,
    **settings: Unpack[ConfigOverrides],
) -> TrainResult:
    """Trains, evaluates and optionally saves a classifier, as `rhotl train` does.

    Args:
        dataset: From `rhotl.load_dataset` (a built-in set) or `rhotl.read_dataset` (files).
        preset: "default" or "paper".
        lexicon: Paths of word lists, or a mapping from words to "positive" or "negative".
        init_from: "pretrained" fine-tunes the shipped model of the texts' language, unless another
            argument rules that out. "none" or None trains from scratch. Otherwise, a model to
            fine-tune or its directory.
        embeddings: Initial embeddings, or their path.
        unlabelled: Texts for a `teacher` to label.
        network: Your own subclass of `rhotl.Network`.
        optimizer: Any Optax optimizer, in place of Adam with gradient clipping.
        schedule: An Optax schedule, in place of the constant `learning_rate`.
        callbacks: Functions of an `EpochResult`, called after each epoch. Returning True stops
            training.
        tensorboard: A local directory for TensorBoard events.
        folds: First cross-validate on the training texts, in this many folds.
        bfloat16: Multiply matrices in bfloat16; the parameters stay float32.
        output: The directory for checkpoints, the model, its metrics and plots. If None, nothing
            is written except a teacher's cache.
        resume: Continue from the last checkpoint in `output`.
        overwrite: Replace the model in `output`.
        show_progress: Draw a progress bar if stderr is a terminal.
        is_stop_requested: Polled during training; if true, a checkpoint is saved and
            `TrainingInterrupted` is raised.
        **settings: Fields of `Config` and `TeacherConfig`.

    Returns:
        The classifier, and its metrics under "validation", "test", "cross_validation" and
        "history", where each applies.
    """
    if not isinstance(dataset, Dataset):
        raise RhotlError(
            f"dataset is a {type(dataset).__name__}; pass the result of rhotl.load_dataset or "
            "rhotl.read_dataset."
        )
    if folds is not None and not (isinstance(folds, numbers.Integral) and folds >= 2):
        raise RhotlError(f"folds is {folds!r}; it must be an integer of at least 2.")
    if resume and output is None:
        raise RhotlError("resume needs the output directory of the earlier run; pass output.")
    overrides: dict[str, Any] = dict(settings)
    teacher = {n: overrides.pop(n) for n in get_field_names(TeacherConfig) if n in overrides}
    resources = dataclasses.replace(
        load_resources(lexicon, init_from, embeddings, teacher, convert_texts(unlabelled), network),
        optimizer=resolve_optimizer(optimizer, schedule, overrides),
        callbacks=tuple(callbacks),
    )
    checkpoint = (
        read_fingerprint(to_path(output) / CHECKPOINT_DIRECTORY) if resume and output else None
    )
    dataset, config, resources = resolve_run(dataset, preset, overrides, resources, checkpoint)
    if not config.spec.is_network and (network or resources.optimizer or callbacks or tensorboard):
        raise RhotlError(
            f"A {config.model} model is not a network; leave out network, optimizer, schedule, "
            "callbacks and tensorboard."
        )
    with contextlib.ExitStack() as stack:
        run = RunContext(None, show_progress, is_stop_requested)
        if output is not None:
            checkpoints = stack.enter_context(lock_output_directory(output, resume, overwrite))
            run = dataclasses.replace(run, checkpoint_directory=checkpoints)
        if tensorboard is not None:
            write_events = stack.enter_context(open_tensorboard_callback(tensorboard))
            resources = dataclasses.replace(resources, callbacks=(write_events, *callbacks))
        if bfloat16:
            stack.enter_context(jax.default_matmul_precision(BFLOAT16))
        result = _fit_and_evaluate(dataset, config, resources, run, folds, resume)
        if output is not None and is_primary_host():
            _save_result(result, output)
    return result


def _fit_and_evaluate(
    dataset: Dataset,
    config: Config,
    resources: TrainingResources,
    run: RunContext,
    folds: int | None,
    resume: bool,
) -> TrainResult:
    by_fold = folds and run_cross_validation(dataset, config, resources, folds, run, resume)
    classifier, validation, history = fit_classifier(dataset, config, resources, run)
    metrics: dict[str, Any] = {"validation": validation}
    if len(dataset.test):
        metrics["test"] = classifier.evaluate(dataset.test)
    if by_fold:
        metrics["cross_validation"] = by_fold
    if resources.teacher:
        metrics["teacher"] = dataclasses.asdict(resources.teacher)
    return TrainResult(classifier, {**metrics, "history": history})


def _save_result(result: TrainResult, output: epath.PathLike) -> None:
    classifier, metrics = result
    with write_files_atomically(output, overwrite=True) as directory:
        write_model_files(directory, classifier.serialize())
        (directory / METRICS_FILE).write_bytes(encode_json(metrics))
        split = "test" if "test" in metrics else "validation"
        write_plots(directory, metrics[split], split, metrics["history"])
    if not metrics["history"]:  # The curves of an overwritten network would be misleading.
        (to_path(output) / LEARNING_CURVES_FILE).unlink(missing_ok=True)


def embed(texts: Iterable[str] | Iterable[Sequence[str]], **settings: Any) -> Embeddings:
    """Trains Skip-gram embeddings.

    Args:
        texts: Raw texts, or lists of tokens.
        **settings: The flags of `rhotl embed`, such as `size=100`, `senses=2` or `unit="char"`.

    Returns:
        The embeddings.
    """
    if isinstance(texts, str):
        raise RhotlError("Give a list of texts, or an open file, not one string.")
    names = [get_field_names(EmbedConfig), get_field_names(TokenizerConfig)]
    for name in settings:
        require_choice("A setting", name, names[0] + names[1])
    training, tokenization = ({n: settings[n] for n in group if n in settings} for group in names)
    limit_compiled_code()
    remaining: Any = iter(texts)
    first = list(itertools.islice(remaining, 1))
    sentences: Any = itertools.chain(first, remaining)
    tokenizer_config = TokenizerConfig(tokenised=True)
    if first and isinstance(first[0], str):
        sentences, tokenizer_config = tokenize_corpus(sentences, TokenizerConfig(**tokenization))
    return dataclasses.replace(
        train_embeddings(sentences, EmbedConfig(**training)), tokenizer_config=tokenizer_config
    )


def embed_files(
    sources: Sequence[str],
    output: epath.PathLike,
    config: EmbedConfig,
    tokenizer_config: TokenizerConfig,
    *,
    encoding: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_seconds: float = 60,
    is_stop_requested: Callable[[], bool] = lambda: False,
) -> Embeddings:
    """Trains Skip-gram embeddings on text files, as `rhotl embed` does.

    Args:
        sources: The paths of the corpus.
        output: The directory for checkpoints and the embeddings.
        config: The Skip-gram settings.
        tokenizer_config: How to tokenize the corpus.
        encoding: The files' encoding, if it is not to be detected.
        resume: Continue from the last checkpoint in `output`.
        overwrite: Replace the embeddings in `output`.
        checkpoint_seconds: The interval between checkpoints.
        is_stop_requested: Polled during training.

    Returns:
        The saved embeddings.
    """
    sentences, tokenizer_config = tokenize_corpus(
        read_corpus_lines(sources, encoding), tokenizer_config
    )
    with lock_output_directory(output, resume, overwrite) as checkpoints:
        run = RunContext(checkpoints, show_progress=True, is_stop_requested=is_stop_requested)
        trained = train_embeddings(sentences, config, run, checkpoint_seconds)
        embeddings = dataclasses.replace(trained, tokenizer_config=tokenizer_config)
        if is_primary_host():
            embeddings.save(output, overwrite=True)  # Checked when locking.
    return embeddings
