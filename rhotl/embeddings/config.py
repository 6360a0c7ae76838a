"""The settings of a Skip-gram run. The defaults of the first three are the paper's."""

import dataclasses

from rhotl.config import LANGUAGES, Settings, define_setting
from rhotl.errors import RhotlError


@dataclasses.dataclass(frozen=True)
class EmbedConfig(Settings):
    """Skip-gram hyperparameters."""

    size: int = define_setting(300, "The embedding size.", minimum=1, maximum=4096)
    window: int = define_setting(
        8, "The maximum distance of a context word, on either side.", minimum=1, maximum=64
    )
    sample: float = define_setting(
        1e-4, "The frequency threshold of subsampling; 0 disables it.", minimum=0, maximum=1
    )
    min_count: int = define_setting(5, "Words with a lower count are dropped.", minimum=1)
    epochs: int = define_setting(5, "Training epochs of the global vectors.", minimum=1)
    senses: int = define_setting(
        1, "The maximum number of senses per word; 1 is plain Skip-gram.", minimum=1, maximum=16
    )
    sense_epochs: int | None = define_setting(
        None,
        "Training epochs of the sense vectors. Defaults to --epochs, or to 0 with one sense.",
        minimum=1,
    )
    sense_min_count: int = define_setting(
        100, "Words with a lower count have one sense.", minimum=1
    )
    context: str = define_setting(
        "weighted",
        "The context vector: a mean of whitened vectors weighted by distance and rarity, or "
        "the paper's plain mean.",
        choices=("weighted", "plain"),
    )
    learning_rate: float = define_setting(
        0.04, "The initial learning rate; it decays linearly.", minimum=0, maximum=1
    )
    sense_learning_rate: float = define_setting(
        0.01, "The initial learning rate of the sense stage.", minimum=0, maximum=1
    )
    batch_size: int | None = define_setting(
        None, "Tokens per update, over all devices. The default depends on the platform.", minimum=1
    )
    seed: int = define_setting(0, "The random seed.", minimum=0, maximum=2**32 - 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learning_rate == 0:
            raise RhotlError("learning_rate is 0, so nothing would be learned; try 0.04.")

    @property
    def second_stage_epochs(self) -> int:
        """The number of epochs of the sense stage, with its default resolved."""
        return self.sense_epochs or (self.epochs if self.senses > 1 else 0)


@dataclasses.dataclass(frozen=True)
class TokenizerConfig(Settings):
    """How a line of text is tokenized."""

    tokenised: bool = define_setting(
        False, "The text is already tokenized: split it at whitespace only."
    )
    language: str | None = define_setting(
        None, "Detected from the text if unset.", choices=LANGUAGES
    )
    unit: str = define_setting(
        "word", "The token type: words or characters.", choices=("word", "char")
    )
    segmenter: str = define_setting(
        "rjieba", "The Chinese word segmenter.", choices=("rjieba", "jieba")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenised and self.unit == "char":
            raise RhotlError("--tokenised conflicts with --unit=char; remove one of them.")
