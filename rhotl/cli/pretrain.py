"""usage: rhotl pretrain --language=zh|en --corpora=DIR --examples=DIR --output=DIR

Rebuilds a shipped model: selects the corpus, fits a teacher, distils it into the two-level network
and trains the aspect head. Each stage is kept in --output, so the same command resumes. The model
is saved in its subdirectory `model`. It needs the teacher extra.
"""

import dataclasses
import pathlib
from typing import Any

from rhotl.config import LANGUAGES, Settings, define_setting
from rhotl.errors import RhotlError


@dataclasses.dataclass(frozen=True)
class PretrainFlags(Settings):
    language: str | None = define_setting(None, "The model's language.", choices=LANGUAGES)
    corpora: str | None = define_setting(None, "Directory that holds reviews/LANGUAGE/*.tsv.gz.")
    examples: str = define_setting("data_prep/examples", "Directory of model-written examples.")
    output: str | None = define_setting(None, "Local directory for the stages and the model.")
    encoder: str | None = define_setting(
        None, "The Hugging Face encoder of the initial embeddings; BERT or RoBERTa if unset."
    )
    encoder_teacher: bool = define_setting(
        False, "Fine-tune --encoder as the teacher, instead of a linear model. Use a GPU."
    )
    epochs: int | None = define_setting(None, "The student's maximum epoch count.", minimum=1)
    generated_count: int = define_setting(200_000, "Samples of the grammar.", minimum=0)


FLAGS = (PretrainFlags,)


def run_command(arguments: list[str], flag_values: dict[str, Any]) -> None:
    flags = PretrainFlags(**flag_values)
    if arguments or not (flags.language and flags.corpora and flags.output):
        raise RhotlError("Give --language, --corpora and --output, and no other argument.")
    from rhotl.pretraining.pipeline import ENCODERS, Pipeline
    from rhotl.pretraining.student import make_student_config

    corpora, examples, output = (
        pathlib.Path(path).expanduser() for path in (flags.corpora, flags.examples, flags.output)
    )
    if not any(corpora.glob(f"reviews/{flags.language}/*.tsv.gz")):
        raise RhotlError(f"--corpora is {corpora}, which has no reviews/{flags.language}/*.tsv.gz.")
    overrides = {"epochs": flags.epochs} if flags.epochs else {}
    pipeline = Pipeline(
        make_student_config(flags.language, **overrides),
        corpora,
        examples / flags.language,
        output,
        flags.encoder or ENCODERS[flags.language],
        flags.generated_count,
        is_teacher_linear=not flags.encoder_teacher,
    )
    pipeline.train_model(output / "model")
    pipeline.train_aspect_head(output / "model")
    print(f"Saved to {output / 'model'}")
