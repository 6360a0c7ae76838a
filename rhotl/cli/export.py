"""usage: rhotl export --model_dir=DIR --output=FILE
       rhotl export --language=zh|en --output=FILE

Writes a network, with its n-gram term and calibration, as one jax.export file for CPU, CUDA and
TPU. Calling the file needs only JAX; rhotl.make_features computes its input.
"""

import dataclasses
from typing import Any

from rhotl.config import LANGUAGES, Settings, define_setting
from rhotl.errors import RhotlError


@dataclasses.dataclass(frozen=True)
class ExportFlags(Settings):
    model_dir: str | None = define_setting(None, "Directory of a saved model.")
    language: str | None = define_setting(
        None, "Export the shipped model of this language instead.", choices=LANGUAGES
    )
    output: str | None = define_setting(None, "The file to write.")
    overwrite: bool = define_setting(False, "Replace --output if it exists.")


FLAGS = (ExportFlags,)


def run_command(arguments: list[str], flag_values: dict[str, Any]) -> None:
    flags = ExportFlags(**flag_values)
    if arguments or not flags.output or bool(flags.model_dir) == bool(flags.language):
        raise RhotlError("Give --output=FILE, and either --model_dir=DIR or --language=zh|en.")
    from rhotl.classifier.export import export_model
    from rhotl.classifier.loading import load
    from rhotl.classifier.pretrained import load_pretrained

    model = load(flags.model_dir) if flags.model_dir else load_pretrained(flags.language)
    export_model(model, flags.output, flags.overwrite)
    print(f"Saved to {flags.output}; its columns are {', '.join(map(str, model.labels))}.")
