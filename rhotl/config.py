"""Typed, validated settings and presets. The command line derives its flags from them."""

import dataclasses
import difflib
import functools
import math
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar

from rhotl.errors import RhotlError, require_choice

_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number", str: "a string"}
_get_type_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)

MAX_CHARACTERS = 32_767  # The capacity of a spreadsheet cell.
LANGUAGES = ("zh", "en")
POLARITY_LABELS = ("negative", "neutral", "positive")
DOMAINS = ("travel", "hotel", "mobile")
NEUTRAL_BAND = (0.4, 0.6)  # A polarity score strictly between these bounds is neutral.


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """The properties of one kind of model.

    Attributes:
        family: Which code fits and loads the model.
        has_clause_level: Whether it splits texts into clauses, and so can explain them.
        uses_lexicon: Whether it reads the cues of listed words.
        counts_ngrams: Whether a bag of words counts n-grams instead of single tokens.
        is_savable: False if saving would need a pickle.
        preset: The preset that it always starts from, or None for the caller's.
        defaults: Its own settings, which override the preset's.
    """

    family: Literal["network", "bag_of_words", "lexicon_rule"]
    has_clause_level: bool = False
    uses_lexicon: bool = False
    counts_ngrams: bool = False
    is_savable: bool = True
    preset: str | None = "paper"
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def is_network(self) -> bool:
        return self.family == "network"


_RARE_CLASS_BOOST = 0.3
# Trained embeddings overfit within two epochs, which an EMA of the parameters mitigates.
_CNN_DEFAULTS = {"dropout": 0.5, "l2": 1e-4, "averaged_epochs": 1.0}
_WORD_TOKENS = {"unit": "word"}

MODEL_SPECS = {
    "two_level": ModelSpec("network", has_clause_level=True, uses_lexicon=True, preset=None),
    "cnn": ModelSpec("network", defaults=_CNN_DEFAULTS),
    "cnn_lex": ModelSpec("network", uses_lexicon=True, defaults=_CNN_DEFAULTS),
    "sense_cnn": ModelSpec("network", defaults={**_CNN_DEFAULTS, **_WORD_TOKENS, "senses": True}),
    "bilstm": ModelSpec("network"),
    "svm": ModelSpec(
        "bag_of_words", counts_ngrams=True, defaults={"rare_class_boost": _RARE_CLASS_BOOST}
    ),
    "lexicon_rule": ModelSpec("lexicon_rule", uses_lexicon=True),
    "bow_logistic": ModelSpec("bag_of_words", defaults=_WORD_TOKENS),
    "bow_bayes": ModelSpec("bag_of_words", defaults=_WORD_TOKENS),
    "bow_ridge": ModelSpec("bag_of_words", defaults=_WORD_TOKENS),
    "bow_svm": ModelSpec("bag_of_words", is_savable=False, defaults=_WORD_TOKENS),
    "bow_forest": ModelSpec("bag_of_words", is_savable=False, defaults=_WORD_TOKENS),
}


def define_setting(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    minimum: float | None = None,
    maximum: float = math.inf,
) -> Any:
    """Defines a field of a `Settings` dataclass.

    Args:
        default: The default value.
        help: The help text of its flag.
        choices: The allowed values, if they are a fixed set.
        minimum: The inclusive lower bound of a number.
        maximum: The inclusive upper bound of a number.

    Returns:
        A `dataclasses.Field`.
    """
    metadata = {"help": help, "choices": choices, "low": minimum, "high": maximum}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Base of every configuration: checks each field's type, and its choices or range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            annotation = _get_type_hints(type(self))[field.name]
            value = _convert_value(field.name, getattr(self, field.name), annotation)
            object.__setattr__(self, field.name, value)
            low, high = map(field.metadata.get, ("low", "high"))
            if value is None:
                continue
            if field.metadata.get("choices"):
                require_choice(field.name, value, field.metadata["choices"])
            if low is not None and not (low <= value <= high and math.isfinite(value)):
                limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise RhotlError(f"{field.name} is {value}; it must be {limits}.")


def _convert_value(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the built-in type `annotation`, or raises if that would change it."""
    if isinstance(annotation, types.UnionType):  # Always `T | None`.
        return value if value is None else _convert_value(name, value, annotation.__args__[0])
    if typing.get_origin(annotation) is tuple:
        if not isinstance(value, tuple | list):
            raise RhotlError(f"{name} is {value!r}; it must be a list or tuple.")
        return tuple(_convert_value(name, item, annotation.__args__[0]) for item in value)
    if getattr(value, "ndim", None) == 0:  # A NumPy or JAX scalar.
        value = value.item()
    if annotation is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if annotation is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and (annotation is float or (annotation is int and value % 1 == 0)):
        return annotation(value)
    raise RhotlError(
        f"{name} is {value!r}, of type {type(value).__name__}; "
        f"it must be {_TYPE_NAMES[annotation]}."
    )


_Group = TypeVar("_Group", bound=Settings)


@dataclasses.dataclass(frozen=True)
class TextConfig(Settings):
    """Tokenization and lexicon settings."""

    language: str | None = define_setting(
        None, "Detected from the texts if unset.", choices=LANGUAGES
    )
    unit: str | None = define_setting(
        None,
        "The kind of token. If unset: subword when fine-tuning a pretrained model, and otherwise "
        "char for Chinese and word for English.",
        choices=("char", "word", "subword"),
    )
    segmenter: str = define_setting(
        "rjieba", "The Chinese word segmenter.", choices=("rjieba", "jieba")
    )
    domain: str | None = define_setting(
        None,
        "The shipped polar words to add; a built-in set's own if unset.",
        choices=(*DOMAINS, "none"),
    )
    induce_words: bool = define_setting(True, "Also induce polar words from the training labels.")
    polar_share: float = define_setting(
        1.0,
        "The fraction of listed polar words to keep, most frequent first.",
        minimum=0,
        maximum=1,
    )


@dataclasses.dataclass(frozen=True)
class NetworkConfig(Settings):
    """The architecture of a network."""

    model: str = define_setting("two_level", "The kind of model.", choices=[*MODEL_SPECS])
    embedding_size: int = define_setting(
        100, "The size of a token's embedding.", minimum=1, maximum=4096
    )
    hidden_size: int = define_setting(
        48, "The LSTM's hidden size in each direction.", minimum=1, maximum=4096
    )
    senses: bool = define_setting(False, "Embed each token as its sense in context.")
    layers: int = define_setting(1, "Stacked Bi-LSTMs of the bilstm model.", minimum=1, maximum=2)
    filters: int = define_setting(
        100, "A CNN's filters of each width: 2, 3 and 4.", minimum=1, maximum=4096
    )
    pooling: str = define_setting("max", "How a CNN pools over a text.", choices=("max", "average"))
    key_words: bool = define_setting(True, "Use the cue of polar, negation and other key words.")
    parts_of_speech: bool = define_setting(True, "Use the part-of-speech cue.")
    conjunctions: bool = define_setting(True, "Use the conjunction cue.")
    flipping: bool = define_setting(True, "Let context flip a key word's polarity.")
    rho: float = define_setting(
        0.5, "The value of ρ, or its initial value if it is learned.", minimum=0
    )
    learn_rho: bool = define_setting(True, "Learn ρ.")
    repeats: int = define_setting(
        10, "n: how often a ρ-hot vector repeats each entry.", minimum=1, maximum=100
    )
    unit_lstm: bool = define_setting(True, "Run a Bi-LSTM over tokens; if off, a dense layer.")
    clause_lstm: bool = define_setting(True, "Run a Bi-LSTM over clauses; if off, a dense layer.")
    unit_attention: bool = define_setting(True, "Pool tokens by attention; if off, by their mean.")
    clause_attention: bool = define_setting(
        True, "Pool clauses by attention; if off, by their mean."
    )
    head: str = define_setting(
        "softmax",
        "A softmax, or one sigmoid score for two or three ordered classes.",
        choices=("softmax", "score"),
    )
    dropout: float = define_setting(
        0.5, "Dropout on embeddings and pooled vectors.", minimum=0, maximum=0.95
    )
    batch_norm: bool = define_setting(False, "Batch normalization of the pooled vectors.")

    @property
    def spec(self) -> ModelSpec:
        return MODEL_SPECS[self.model]


@dataclasses.dataclass(frozen=True)
class StepConfig(Settings):
    """The hyperparameters of one training step."""

    learning_rate: float = define_setting(0.008, "Adam's learning rate.", minimum=0)
    clause_weight: float = define_setting(2.0, "λ1, the weight of the clause loss.", minimum=0)
    flip_weight: float = define_setting(0.01, "λ2, the weight of the flipping loss.", minimum=0)
    polarity_weight: float = define_setting(
        1.0,
        "The weight of the auxiliary loss that flips a polar word against its clause's label.",
        minimum=0,
    )
    l2: float = define_setting(
        0.0, "The weight of the summed squares of the layers' kernels.", minimum=0
    )
    unit_dropout: float = define_setting(
        0.05, "The fraction of tokens replaced by the unknown token.", minimum=0, maximum=0.95
    )
    averaged_epochs: float = define_setting(
        3.0, "The horizon of the parameters' moving average, in epochs; 0 disables it.", minimum=0
    )
    batch_size: int = define_setting(
        32, "Texts in a step, over all devices.", minimum=1, maximum=65_536
    )


@dataclasses.dataclass(frozen=True)
class Config(StepConfig, NetworkConfig, TextConfig):
    """All settings. The defaults are the default preset."""

    use_clauses: bool = define_setting(
        True, "Train on the labelled clauses too; a flat model takes them as extra texts."
    )
    pretrain: bool = define_setting(
        True, "With no --embeddings, start from Skip-gram vectors of the training texts."
    )
    static: bool = define_setting(False, "Freeze the embeddings.")
    ngrams: bool = define_setting(True, "Add a linear model of token 1- to 3-grams to the network.")
    calibrate: bool = define_setting(
        True, "Fit the probabilities' scale and bias on validation texts."
    )
    rare_class_boost: float = define_setting(
        _RARE_CLASS_BOOST,
        "From 0 to 1: how far to act as if all classes were equally common. Unless it is 0, a "
        "class outnumbered by more than 5:1 is also raised towards 75% recall.",
        minimum=0,
        maximum=1,
    )
    epochs: int = define_setting(
        30, "The maximum number of passes over the training texts.", minimum=1
    )
    patience: int = define_setting(
        3,
        "Stop early after this many epochs with no lower validation loss; 0 disables it.",
        minimum=0,
    )
    validation_share: float = define_setting(
        0.1, "The fraction of training texts held out for validation.", minimum=0.01, maximum=0.5
    )
    seed: int = define_setting(
        0, "Seeds the split, the weights and the batches.", minimum=0, maximum=2**31 - 1
    )

    def extract_group(self, group: type[_Group]) -> _Group:
        """Returns the fields of `group`; runs that agree on them share compiled code."""
        return group(**{f.name: getattr(self, f.name) for f in dataclasses.fields(group)})


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "hidden_size": 50,
        "dropout": 0.0,
        "learning_rate": 0.001,
        "clause_weight": 1.0,
        "polarity_weight": 0.0,
        "unit_dropout": 0.0,
        "averaged_epochs": 0.0,
        "ngrams": False,
        "calibrate": False,
        "rare_class_boost": 0.0,
    },
}

# Replaces the default preset's values when the two-level network is fine-tuned.
FINE_TUNING_DEFAULTS: dict[str, Any] = {
    "learning_rate": 0.004,
    "dropout": 0.3,
    "averaged_epochs": 2.0,
}


def make_config(preset: str = "default", **settings: Any) -> Config:
    """Builds a `Config` from a preset, the model's own defaults and `settings`, in that order.

    Args:
        preset: A key of `PRESETS`.
        **settings: Fields of `Config`.

    Returns:
        The validated configuration.
    """
    require_choice("preset", preset, PRESETS)
    names = get_field_names(Config)
    for name in settings.keys() - names:
        similar = difflib.get_close_matches(name, names) or names
        raise RhotlError(f"There is no setting {name!r}; did you mean {' or '.join(similar)}?")
    spec = NetworkConfig(model=settings.get("model", Config.model)).spec
    return Config(**{**PRESETS[spec.preset or preset], **spec.defaults, **settings})


def get_field_names(group: type[Settings]) -> list[str]:
    """Returns the names of the settings in `group`, in order."""
    return [field.name for field in dataclasses.fields(group)]


def require_savable(config: Config) -> None:
    """Raises `RhotlError` if a model of `config` cannot be saved."""
    if not config.spec.is_savable:
        raise RhotlError(
            f"A {config.model} model cannot be saved without a pickle, so it runs only in "
            "`rhotl reproduce --table=table3`. To keep a model, use --model=svm."
        )


@dataclasses.dataclass(frozen=True)
class TeacherConfig(Settings):
    """The settings of knowledge distillation."""

    teacher: str | None = define_setting(
        None, "A Hugging Face encoder to learn from, by name or directory. Needs the teacher extra."
    )
    teacher_epochs: int = define_setting(
        2, "The teacher's passes over the training texts.", minimum=1
    )
    teacher_share: float = define_setting(
        0.5,
        "The fraction of the teacher's layers to fine-tune, from the top; 0 probes it.",
        minimum=0,
        maximum=1,
    )


class ConfigOverrides(TypedDict, total=False):
    """The fields of `Config` and `TeacherConfig` as keyword arguments, for editors and mypy."""

    language: str | None
    unit: str | None
    segmenter: str
    domain: str | None
    induce_words: bool
    polar_share: float
    model: str
    embedding_size: int
    hidden_size: int
    senses: bool
    layers: int
    filters: int
    pooling: str
    key_words: bool
    parts_of_speech: bool
    conjunctions: bool
    flipping: bool
    rho: float
    learn_rho: bool
    repeats: int
    unit_lstm: bool
    clause_lstm: bool
    unit_attention: bool
    clause_attention: bool
    head: str
    dropout: float
    batch_norm: bool
    learning_rate: float
    clause_weight: float
    flip_weight: float
    polarity_weight: float
    l2: float
    unit_dropout: float
    averaged_epochs: float
    batch_size: int
    use_clauses: bool
    pretrain: bool
    static: bool
    ngrams: bool
    calibrate: bool
    rare_class_boost: float
    epochs: int
    patience: int
    validation_share: float
    seed: int
    teacher: str | None
    teacher_epochs: int
    teacher_share: float
