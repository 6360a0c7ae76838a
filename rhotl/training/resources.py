"""Resolves the inputs of a run: its settings, word lists, initial weights and teacher."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import optax
from etils import epath

from rhotl.classifier.base import Classifier
from rhotl.classifier.loading import load
from rhotl.classifier.neural import NeuralClassifier
from rhotl.classifier.pretrained import LanguageRouter, load_pretrained
from rhotl.config import (
    DOMAINS,
    FINE_TUNING_DEFAULTS,
    Config,
    TeacherConfig,
    make_config,
    require_savable,
)
from rhotl.datasets.dataset import Dataset
from rhotl.embeddings.model import Embeddings, load_embeddings
from rhotl.errors import RhotlError
from rhotl.lexicon.readers import read_word_lists
from rhotl.models.base import Network
from rhotl.models.registry import require_network_class
from rhotl.text.detection import LANGUAGE_NAMES, detect_language
from rhotl.training.callbacks import Callback
from rhotl.training.fine_tuning import (
    INHERITED_SETTINGS,
    convert_classes,
    get_inherited_settings,
    inherit_class_order,
)
from rhotl.training.step import make_scheduled_optimizer
from rhotl.utils.hashing import hash_value

logger = logging.getLogger(__name__)

PRETRAINED, FROM_SCRATCH = "pretrained", "none"  # Values of `init_from`, as strings only.
# A key of the run fingerprint. Version 0.1.0 did not write it.
BASE_MODEL_KEY = "the base model"

# Paths of word lists, or a mapping from words to the names of their cues.
LexiconSource: TypeAlias = epath.PathLike | Sequence[epath.PathLike] | Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class TrainingResources:
    """The inputs of a run besides its dataset and `Config`.

    Attributes:
        user_words: The user's words, with the names of their cues.
        base_model: A model to fine-tune.
        use_pretrained: Whether the base model is a shipped one, which `resolve_run` selects.
        embeddings: Initial embeddings.
        teacher: The settings of distillation.
        unlabelled: Texts for the teacher to label.
        network_class: The user's own network.
        optimizer: The user's own optimizer.
        callbacks: Called after each epoch.
    """

    user_words: Mapping[str, str] = dataclasses.field(default_factory=dict)
    base_model: NeuralClassifier | None = None
    use_pretrained: bool = False
    embeddings: Embeddings | None = None
    teacher: TeacherConfig | None = None
    unlabelled: Sequence[str] = ()
    network_class: type[Network] | None = None
    optimizer: optax.GradientTransformation | None = None
    callbacks: Sequence[Callback] = ()

    def hash_initial_weights(self) -> tuple[str | None, str | None]:
        """Returns digests of the base model and of the embeddings; None for an absent one."""
        model, embeddings = self.base_model, self.embeddings
        arrays = jax.tree.leaves(model and model.variables)
        return (
            hash_value(model.vocabulary.tokens, (a.tobytes() for a in arrays)) if model else None,
            hash_value(embeddings.words, [embeddings.vectors.tobytes()]) if embeddings else None,
        )

    def describe_customization(self) -> str | None:
        """Names the custom network and optimizer, for fingerprints; their code is not compared."""
        names = [self.network_class.__name__] if self.network_class else []
        return ", ".join(names + ["a custom optimizer"] * bool(self.optimizer)) or None


def load_resources(
    lexicon: LexiconSource = (),
    init_from: epath.PathLike | Classifier | None = None,
    embeddings: epath.PathLike | Embeddings | None = None,
    teacher: Mapping[str, Any] | None = None,
    unlabelled: Sequence[str] = (),
    network: type[Network] | None = None,
) -> TrainingResources:
    """Validates the arguments of `rhotl.train_dataset` with these names, and loads any paths.

    Args:
        lexicon: Word lists.
        init_from: A base model, its directory, "pretrained", "none" or None.
        embeddings: Initial embeddings, their path, or None.
        teacher: The given fields of `TeacherConfig`.
        unlabelled: Texts for the teacher.
        network: The class of a custom network.

    Returns:
        The loaded resources.
    """
    teacher_config = TeacherConfig(**teacher or {})
    if not teacher_config.teacher and (unlabelled or teacher_config != TeacherConfig()):
        raise RhotlError("--unlabelled and the teacher's settings need a --teacher; give one.")
    use_pretrained = init_from == PRETRAINED or isinstance(init_from, LanguageRouter)
    if use_pretrained or init_from == FROM_SCRATCH:
        init_from = None
    if init_from is not None and embeddings is not None:
        raise RhotlError("A model to fine-tune has its own vectors; leave out --embeddings.")
    if network is not None:
        require_network_class(network)
    base_model = init_from if isinstance(init_from, Classifier | None) else load(init_from, network)
    if not isinstance(base_model, NeuralClassifier | None):
        raise RhotlError(f"Only a network can be fine-tuned, and init_from is {base_model!r}.")
    if base_model and network not in (None, base_model.network_class):
        raise RhotlError("init_from is a model of another network; leave out one of the two.")
    if not isinstance(lexicon, Mapping):
        lexicon = read_word_lists([lexicon] if isinstance(lexicon, str | os.PathLike) else lexicon)
    if not isinstance(embeddings, Embeddings | None):
        embeddings = load_embeddings(embeddings)
    return TrainingResources(
        user_words=lexicon,
        base_model=base_model,
        use_pretrained=use_pretrained,
        embeddings=embeddings,
        teacher=teacher_config if teacher_config.teacher else None,
        unlabelled=unlabelled,
        network_class=base_model.network_class if base_model else network,
    )


def resolve_optimizer(
    optimizer: optax.GradientTransformation | None,
    schedule: optax.Schedule | None,
    settings: Mapping[str, Any],
) -> optax.GradientTransformation | None:
    """Validates the optimizer arguments of `rhotl.train`.

    Args:
        optimizer: The user's optimizer, if any.
        schedule: A learning rate schedule for the default optimizer, if any.
        settings: The other keywords; `learning_rate` conflicts with both.

    Returns:
        The optimizer, or None for the default.
    """
    if (optimizer is not None) + (schedule is not None) + ("learning_rate" in settings) > 1:
        raise RhotlError("Give only one of optimizer, schedule and learning_rate.")
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise RhotlError(f"optimizer is {optimizer!r:.60}; pass one such as optax.adamw(1e-3).")
    if schedule is not None and not callable(schedule):
        raise RhotlError(f"schedule is {schedule!r:.60}; it must map a step to a learning rate.")
    return make_scheduled_optimizer(schedule) if schedule else optimizer


def resolve_run(
    dataset: Dataset,
    preset: str,
    settings: Mapping[str, Any],
    resources: TrainingResources,
    checkpoint: Mapping[str, Any] | None = None,
) -> tuple[Dataset, Config, TrainingResources]:
    """Selects the initial weights, and combines the settings that they fix with the user's.

    Args:
        dataset: The user's data.
        preset: A key of `PRESETS`.
        settings: The given fields of `Config`.
        resources: From `load_resources`.
        checkpoint: The fingerprint of the checkpoint that the run resumes.

    Returns:
        The dataset, with any class order that the base model supplies; the settings; and the
        resources, with the shipped model as their base model if it is requested and fits.
    """
    requested = make_config(preset, **settings)
    if resources.use_pretrained:
        if reason := _find_pretrained_conflict(preset, settings, resources, checkpoint):
            config = _make_scratch_config(preset, settings, resources)
            # A baseline has no initial weights, so no user expects any.
            level = logging.WARNING if config.spec.is_network else logging.INFO
            logger.log(level, f"Training from scratch, because {reason}.")
            return dataset, config, resources
        texts = (dataset.train if len(dataset.train) else dataset.clauses).texts
        language = requested.language or dataset.language or detect_language(texts)
        pretrained = load_pretrained(language)
        assert isinstance(pretrained, NeuralClassifier)
        resources = dataclasses.replace(resources, base_model=pretrained)
        settings = {name: value for name, value in settings.items() if name != "domain"}
        logger.info(
            f"Fine-tuning the pretrained {LANGUAGE_NAMES[language]} model; --init_from=none "
            "trains from scratch."
        )
    base_model = resources.base_model
    if base_model is None:
        return dataset, _make_scratch_config(preset, settings, resources), resources
    inherited = get_inherited_settings(base_model)
    if name := _find_changed_setting(settings, inherited):
        raise RhotlError(
            f"The model to fine-tune has {name}={inherited[name]}, which cannot become "
            f"{settings[name]}; leave that setting out."
        )
    defaults: Mapping[str, Any] = {}
    if checkpoint and BASE_MODEL_KEY not in checkpoint:
        # Version 0.1.0 fine-tuned with the base model's classes and the from-scratch defaults.
        dataset = convert_classes(dataset, base_model.labels, base_model.ordered)
    else:
        dataset = inherit_class_order(dataset, base_model)
        if preset == "default" and base_model.config.spec.preset is None:
            # Induced words would change the word boundaries of a model trained without them.
            defaults = {**FINE_TUNING_DEFAULTS, "induce_words": base_model.config.induce_words}
    return dataset, make_config(preset, **{**defaults, **settings, **inherited}), resources


def _find_changed_setting(settings: Mapping[str, Any], fixed: Mapping[str, Any]) -> str | None:
    """Returns the name of a setting whose value differs from `fixed`; None means automatic."""
    return next((name for name in fixed if settings.get(name) not in (None, fixed[name])), None)


def _find_pretrained_conflict(
    preset: str,
    settings: Mapping[str, Any],
    resources: TrainingResources,
    checkpoint: Mapping[str, Any] | None,
) -> str | None:
    """Returns the reason why the run cannot start from a shipped model, if there is one."""
    if checkpoint and not checkpoint.get(BASE_MODEL_KEY):
        return "the checkpoint did not start from a pretrained model"
    if preset != "default":
        return f"--preset={preset} uses no pretrained model"
    if resources.network_class:
        return "the network is a custom one"
    if resources.embeddings or "pretrain" in settings:
        flag = "--embeddings" if resources.embeddings else "--[no]pretrain"
        return f"{flag} chooses the initial embeddings"
    # The shipped models have the default architecture, and the words of every domain.
    shipped = Config(unit="subword", language=settings.get("language"))
    fixed = {name: getattr(shipped, name) for name in INHERITED_SETTINGS}
    if settings.get("domain") in DOMAINS:
        del fixed["domain"]
    name = _find_changed_setting(settings, fixed)
    return name and f"the pretrained models do not have {name}={settings[name]}"


def _make_scratch_config(
    preset: str, settings: Mapping[str, Any], resources: TrainingResources
) -> Config:
    sizes = (
        {"embedding_size": resources.embeddings.vectors.shape[1]} if resources.embeddings else {}
    )
    config = make_config(preset, **{**sizes, **settings})
    require_savable(config)
    if config.unit == "subword":
        raise RhotlError(
            "--unit=subword needs the vocabulary of a pretrained model; to train from scratch, "
            "use --unit=char or --unit=word."
        )
    if sizes and not config.spec.is_network:
        raise RhotlError(f"A {config.model} model reads no vectors; leave out --embeddings.")
    if sizes and config.embedding_size != sizes["embedding_size"]:
        raise RhotlError(
            f"The vectors have {sizes['embedding_size']} dimensions, not {config.embedding_size}; "
            "leave out --embedding_size."
        )
    return config
