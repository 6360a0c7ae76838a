"""usage: rhotl embed --corpus=FILE [--corpus=FILE ...] --output=DIR [--senses=2]

Trains Skip-gram word vectors on Chinese or English text, one sentence or text a line. Writes
DIR/vectors.txt in word2vec's text format, and the senses. Inspect them with `rhotl neighbours`.
"""

import dataclasses
from typing import Any

from rhotl.cli.process import HostFlags, initialize_distributed
from rhotl.config import Settings, define_setting
from rhotl.embeddings.config import EmbedConfig, TokenizerConfig
from rhotl.errors import RhotlError
from rhotl.utils.console import catch_stop_signals


@dataclasses.dataclass(frozen=True)
class EmbedFlags(Settings):
    corpus: tuple[str, ...] = define_setting(
        (), "A text file, - for standard input, or movie_reviews to download that set."
    )
    output: str | None = define_setting(None, "Directory to write.")
    encoding: str | None = define_setting(None, "The corpus's encoding; detected if unset.")
    resume: bool = define_setting(False, "Resume from the directory's checkpoint.")
    overwrite: bool = define_setting(False, "Replace the embeddings in --output.")
    checkpoint_seconds: float = define_setting(60.0, "Time between checkpoints.", minimum=0)


FLAGS = (EmbedFlags, EmbedConfig, TokenizerConfig, HostFlags)


def run_command(
    files: list[str],
    flag_values: dict[str, Any],
    config_values: dict[str, Any],
    tokenizer_values: dict[str, Any],
    host_values: dict[str, Any],
) -> None:
    flags = EmbedFlags(**flag_values)
    config = EmbedConfig(**config_values)
    tokenizer_config = TokenizerConfig(**tokenizer_values)
    if not (flags.corpus or files):
        raise RhotlError("Give a text file with --corpus, or try --corpus=movie_reviews.")
    if not flags.output:
        raise RhotlError("Give the directory to write with --output.")
    initialize_distributed(HostFlags(**host_values))
    from rhotl.api import embed_files

    with catch_stop_signals() as is_stop_requested:
        embeddings = embed_files(
            [*flags.corpus, *files],
            flags.output,
            config,
            tokenizer_config,
            encoding=flags.encoding,
            resume=flags.resume,
            overwrite=flags.overwrite,
            checkpoint_seconds=flags.checkpoint_seconds,
            is_stop_requested=is_stop_requested,
        )
    print(f"Saved vectors of {len(embeddings.words):,} words in {flags.output}")
