"""usage: rhotl clauses --input=FILE --output=clauses.xlsx [--model_dir=DIR]
       rhotl clauses --input=FILE --output=texts.xlsx --stage=2 [--model_dir=DIR]

Writes an annotation file. Stage 1 lists distinct clauses, most frequent first. Stage 2 lists texts
with clauses of both polarities. With a model, rows are sorted by ascending confidence. Label any
number of rows, then run `rhotl train --clauses=clauses.xlsx --data=texts.xlsx`.
"""

import dataclasses
from typing import Any

from rhotl.cli.flags import INPUT_HELP
from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.tabular.table import ReadOptions


@dataclasses.dataclass(frozen=True)
class ClausesFlags(Settings):
    input: tuple[str, ...] = define_setting((), INPUT_HELP)
    output: str | None = define_setting(
        None, "Annotation file to write: .xlsx, .csv, .tsv, .jsonl or .parquet."
    )
    stage: int = define_setting(1, "1 for clauses, 2 for whole texts.", minimum=1, maximum=2)
    rows: int = define_setting(500, "Maximum number of rows to write.", minimum=1)
    mixed: bool = define_setting(True, "In stage 2, list only texts whose clauses disagree.")
    model_dir: str | None = define_setting(None, "Directory of a saved model, to rank the rows.")
    exclude: tuple[str, ...] = define_setting(
        (), "Earlier annotation file whose rows are excluded."
    )
    seed: int = define_setting(0, "Random seed for ordering tied rows.")
    overwrite: bool = define_setting(False, "Replace the output if it exists.")


FLAGS = (ClausesFlags, ReadOptions)


def run_command(
    arguments: list[str], flag_values: dict[str, Any], read_values: dict[str, Any]
) -> None:
    flags, options = dataclasses.asdict(ClausesFlags(**flag_values)), ReadOptions(**read_values)
    sources, output = flags.pop("input"), flags.pop("output")
    if arguments or not (sources and output):
        raise RhotlError("Give the texts as --input=FILE, and the output as --output=FILE.")
    from rhotl.annotation.sampling import write_annotation_file

    write_annotation_file(sources, output, options, **flags)
