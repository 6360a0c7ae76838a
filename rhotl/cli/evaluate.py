"""usage: rhotl evaluate [--model_dir=DIR] --data=FILE [--output=DIR]
       rhotl evaluate [--model_dir=DIR] --dataset=NAME [--output=DIR]

Evaluates a model: accuracy, per-class metrics and a confusion matrix.
"""

import dataclasses
from typing import Any

from rhotl.cli.flags import MODEL_DIR_HELP
from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.tabular.table import LabelColumnOptions


@dataclasses.dataclass(frozen=True)
class EvaluateFlags(Settings):
    model_dir: str | None = define_setting(None, MODEL_DIR_HELP)
    data: tuple[str, ...] = define_setting((), "Labelled table, or the file of one class.")
    dataset: str | None = define_setting(None, "Built-in dataset, whose test texts are used.")
    label_order: str = define_setting(
        "", "Your label for each of the model's classes, with commas."
    )
    output: str | None = define_setting(None, "Directory to save the metrics in.")
    overwrite: bool = define_setting(False, "Replace existing metrics in --output.")


FLAGS = (EvaluateFlags, LabelColumnOptions)


def run_command(
    arguments: list[str], flag_values: dict[str, Any], read_values: dict[str, Any]
) -> None:
    flags, options = EvaluateFlags(**flag_values), LabelColumnOptions(**read_values)
    if arguments:
        raise RhotlError(f"{arguments[0]!r} is not a flag; give each file as --data=FILE.")
    if bool(flags.data) == bool(flags.dataset):
        raise RhotlError("Give either a labelled file with --data, or a name with --dataset.")
    from rhotl import metrics
    from rhotl.reporting.evaluation import (
        check_metrics_output,
        evaluate_dataset,
        evaluate_files,
        save_metrics,
    )

    if flags.output:
        check_metrics_output(flags.output, flags.overwrite)
    if flags.dataset:
        scores = evaluate_dataset(flags.model_dir, flags.dataset, flags.label_order)
    else:
        scores = evaluate_files(flags.model_dir, flags.data, options, flags.label_order)
    print(metrics.format_metrics(scores))
    if flags.output:
        save_metrics(scores, flags.output, flags.overwrite)
