"""usage: rhotl analyze --input=FILE --output=report.html|FILE.xlsx|FILE.json
                     [--group_by=COLUMN] [--date_column=COLUMN] [--topics=FILE]

Ranks what reviewers complain about and praise, compares groups and periods, and estimates what each
complaint costs in rating. It needs no labels. Without --output it only prints the rankings.
"""

import dataclasses
import sys
from typing import Any

from rhotl.analysis.options import AnalysisOptions
from rhotl.cli.flags import INPUT_HELP
from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.filesystem import to_path


@dataclasses.dataclass(frozen=True)
class AnalyzeFlags(Settings):
    input: tuple[str, ...] = define_setting((), INPUT_HELP)
    output: tuple[str, ...] = define_setting((), "File to write: .html, .xlsx or .json.")
    model_dir: str | None = define_setting(
        None, "Directory of a saved two-level model. The default is the shipped models."
    )
    topics: str | None = define_setting(
        None, "File of topics to use, instead of the shipped and discovered ones."
    )
    save_topics: str | None = define_setting(
        None, "File to write the topics to, which can be edited and passed as --topics."
    )
    overwrite: bool = define_setting(False, "Replace the outputs if they exist.")


FLAGS = (AnalyzeFlags, AnalysisOptions)


def run_command(
    arguments: list[str], flag_values: dict[str, Any], option_values: dict[str, Any]
) -> None:
    flags = AnalyzeFlags(**flag_values)
    if arguments or (not flags.input and sys.stdin.isatty()):
        raise RhotlError("Give the file of reviews as --input=FILE.")
    from rhotl.analysis.pipeline import analyze
    from rhotl.analysis.terminal import print_rankings

    analysis = analyze(
        [to_path(path) for path in flags.input or [STANDARD_STREAM]],
        flags.output,
        model=flags.model_dir,
        topics=flags.topics,
        save_topics=flags.save_topics,
        overwrite=flags.overwrite,
        progress=True,
        **option_values,
    )
    print_rankings(analysis)
