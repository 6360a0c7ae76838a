"""usage: rhotl votes --input=ann.xlsx --input=bo.xlsx ... --output=FILE

Merges annotators' labels for the same texts. Each vote scores 0, 0.5 or 1: a mean of 0.6 or
more is positive, 0.4 or less negative, and the rest neutral. Reports agreement and disputed rows.
Train on the result with `rhotl train --data=FILE`; add --soft_labels to learn the vote fractions.
"""

import dataclasses
import sys
from typing import Any

from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.tabular.table import LabelColumnOptions
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.filesystem import check_not_input


@dataclasses.dataclass(frozen=True)
class VotesFlags(Settings):
    input: tuple[str, ...] = define_setting(
        (), "One annotator's file. Repeat it, or list the files."
    )
    output: str | None = define_setting(
        None, "File to write: .csv, .tsv, .xlsx, .jsonl or .parquet."
    )
    vote_column: tuple[str, ...] = define_setting(
        (), "If annotators share a file: one annotator's column."
    )
    label_order: str = define_setting(
        "", "The labels for negative, neutral and positive, with commas."
    )
    overwrite: bool = define_setting(False, "Replace the output if it exists.")


FLAGS = (VotesFlags, LabelColumnOptions)


def run_command(files: list[str], flag_values: dict[str, Any], read_values: dict[str, Any]) -> None:
    from rhotl.annotation.votes import format_agreement, read_votes, write_votes
    from rhotl.tabular.writers import check_table_output

    flags, options = VotesFlags(**flag_values), LabelColumnOptions(**read_values)
    if not flags.output:
        raise RhotlError("Give the file to write with --output.")
    paths = [*flags.input, *files]
    check_not_input(flags.output, paths)
    check_table_output(flags.output, flags.overwrite)
    votes = read_votes(paths, options, flags.vote_column, flags.label_order)
    write_votes(votes, flags.output, flags.overwrite)
    print(
        format_agreement(votes), file=sys.stderr if flags.output == STANDARD_STREAM else sys.stdout
    )
