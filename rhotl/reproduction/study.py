"""The types that declare a study, and the trials and results that it consists of."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rhotl.config import DOMAINS, Config, NetworkConfig, TextConfig
from rhotl.datasets.dataset import Dataset
from rhotl.utils.hashing import hash_value

# The saved name of each field of `TrialResult`, in order.
_RESULT_KEYS = (
    *("dataset", "fold", "settings", "validation", "test", "classes", "predictions"),
    *("rho", "epochs", "seconds", "device"),
)
# The settings that a baseline reads. A change to any other setting leaves its cached runs valid.
_BASELINE_SETTINGS = (
    *(field.name for field in dataclasses.fields(TextConfig)),
    *("model", "use_clauses", "rare_class_boost", "validation_share", "seed"),
)


@dataclasses.dataclass(frozen=True)
class StudyColumn:
    label: str
    dataset: str
    folds: int = 0  # Fold count over all texts; 0 uses the published split with several seeds.
    embeddings_flag: str | None = None  # The flag whose embeddings are used, if it is given.


@dataclasses.dataclass(frozen=True)
class StudyRow:
    """`settings` override the paper preset. A row without settings is derived or quoted."""

    label: str
    settings: Mapping[str, Any] | None = None
    published_values: Sequence[float | None] = ()  # One per column.
    # Each setting is varied alone, and the best values on validation are then combined.
    search: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    post_search_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    embeddings_flag: str | None = None  # The flag whose embeddings the row requires.
    best_of: Sequence["StudyRow"] = ()  # Selects the best of these rows on validation.
    difference: tuple["StudyRow", "StudyRow"] | None = None
    single_seed: bool = False

    @property
    def is_quoted(self) -> bool:
        return self.settings is None and not self.best_of and not self.difference


@dataclasses.dataclass(frozen=True)
class Claim:
    """A claim that one row is more accurate than another, in every column."""

    better: StudyRow
    worse: StudyRow
    significance_level: float | None = None  # Where the paper claims significance.


@dataclasses.dataclass(frozen=True)
class Study:
    title: str
    columns: Sequence[StudyColumn]
    rows: Sequence[StudyRow]
    claims: Sequence[Claim] = ()
    note: str = ""
    reported_split: str = "test"  # Or "validation".


@dataclasses.dataclass(frozen=True)
class StatisticRow:
    label: str
    compute_value: Callable[[Dataset], int]
    published_values: Sequence[int]


@dataclasses.dataclass(frozen=True)
class DatasetStatistics:
    """A table of dataset counts, which needs no training."""

    title: str
    columns: Sequence[StudyColumn]
    rows: Sequence[StatisticRow]
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Trial:
    dataset: str
    config: Config
    fold: tuple[int, int] | None  # Fold index and fold count.
    embeddings_flag: str | None  # The flag that gives the initial embeddings.

    @property
    def is_network(self) -> bool:
        return self.config.spec.is_network

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that can change the result."""
        names = vars(self.config) if self.is_network else _BASELINE_SETTINGS
        return {name: getattr(self.config, name) for name in names}

    @functools.cached_property
    def compilation_key(self) -> str:
        """A digest that is equal for trials that can share compiled code."""
        config, dataset_family = (
            self.config,
            "" if self.dataset in DOMAINS else self.dataset.split("_")[0],
        )
        network = config.extract_group(NetworkConfig), config.batch_size, config.static
        return hash_value((network, dataset_family, bool(self.embeddings_flag)))

    def __str__(self) -> str:
        repetition = f"fold {self.fold[0] + 1}" if self.fold else f"seed {self.config.seed}"
        return ", ".join(
            filter(None, (self.config.model, self.config.unit, self.dataset, repetition))
        )


class TrialResult(NamedTuple):
    """The outcome of a trial, as stored in the result cache."""

    dataset: str
    fold: tuple[int, int] | None
    settings: Mapping[str, Any]
    validation: Mapping[str, Any]  # From `compute_metrics`; two metrics only, if imported.
    test: Mapping[str, Any]
    classes: list[int]  # Of each test text; empty for an imported fold.
    predictions: list[int]  # -1 for a text that got no label.
    rho: float | None  # None unless it was learned.
    epochs: int
    seconds: float
    device: str

    def to_json(self) -> dict[str, Any]:
        """Returns the result under keys that are part of the cache format."""
        return dict(zip(_RESULT_KEYS, self, strict=True))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "TrialResult":
        return cls(*(saved[key] for key in _RESULT_KEYS))
