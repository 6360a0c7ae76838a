"""usage: rhotl explain [--model_dir=DIR] TEXT...
       rhotl explain [--model_dir=DIR] --input=FILE --output=report.html|clauses.csv

Shows why each text got its label: each clause's score and weight, and each word's cue, attention
and flip probability. With --output it writes one HTML page, of up to 20,000 reviews, or a table
with one row for each clause.
"""

import contextlib
import dataclasses
import pathlib
from typing import Any

from rhotl.cli.flags import TextInputFlags, check_inputs
from rhotl.config import define_setting
from rhotl.errors import RhotlError
from rhotl.tabular.table import ReadOptions
from rhotl.utils.decoding import STANDARD_STREAM, get_display_name
from rhotl.utils.filesystem import check_not_input, get_suffix


@dataclasses.dataclass(frozen=True)
class ExplainFlags(TextInputFlags):
    output: str | None = define_setting(
        None, "File to write: .html, or a table such as .csv or .jsonl. The default is to print."
    )
    sample: int | None = define_setting(
        None, "Explain only this many rows, chosen at random.", minimum=1
    )
    overwrite: bool = define_setting(False, "Replace the output if it exists.")


FLAGS = (ExplainFlags, ReadOptions)


def run_command(texts: list[str], flag_values: dict[str, Any], read_values: dict[str, Any]) -> None:
    flags, options = ExplainFlags(**flag_values), ReadOptions(**read_values)
    model_dir = check_inputs(flags, texts)
    if texts and flags.sample:
        raise RhotlError("--sample chooses among the rows of a file; give one with --input.")
    paths = flags.input or [STANDARD_STREAM]
    if flags.output:
        check_not_input(flags.output, flags.input)
    if flags.output and get_suffix(flags.output) not in (".html", ".htm"):
        _write_clauses(model_dir, texts, flags.output, flags, options)
        return
    from rhotl.reporting.html_report import write_report
    from rhotl.reporting.terminal import explain_and_print
    from rhotl.tabular.readers import read_numbered_texts

    numbered_texts = (
        enumerate(texts, 1) if texts else read_numbered_texts(paths, options, flags.sample)
    )
    if not flags.output:
        explain_and_print(model_dir, numbered_texts, require_label=not texts)
        return
    names = (pathlib.PurePath(get_display_name(path)).name for path in paths)
    source = "Your texts" if texts else ", ".join(names)
    if flags.sample:
        source = f"A sample of {source}"
    write_report(model_dir, numbered_texts, source, flags.output, flags.overwrite)


def _write_clauses(
    model_dir: str | None, texts: list[str], output: str, flags: ExplainFlags, options: ReadOptions
) -> None:
    from rhotl.classifier.pretrained import load_model
    from rhotl.reporting.clause_table import write_clause_table
    from rhotl.tabular.readers import InputTables, open_inputs
    from rhotl.tabular.writers import check_table_output

    check_table_output(output, flags.overwrite, other_suffixes=[".html"])
    with (
        contextlib.nullcontext(InputTables.from_texts(texts))
        if texts
        else open_inputs(flags.input or [STANDARD_STREAM], options)
    ) as inputs:
        write_clause_table(load_model(model_dir), inputs, output, flags.sample, flags.overwrite)
