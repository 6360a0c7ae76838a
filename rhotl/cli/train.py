"""usage: rhotl train [--dataset=NAME] [--output=DIR] [TEXT...]
       rhotl train --data=FILE [--clauses=FILE] [--test_data=FILE] [--output=DIR] [TEXT...]

Trains a classifier, tests it and saves it. Any texts given are then labelled. By default the
shipped model is fine-tuned. The defaults below are those of training from scratch; docs/training.md
lists those that fine-tuning changes. Disable a boolean flag as in --noflipping.
"""

import dataclasses
import itertools
import pathlib
from typing import TYPE_CHECKING, Any

from rhotl.cli.flags import check_not_file_names
from rhotl.cli.process import HostFlags, initialize_distributed
from rhotl.config import PRESETS, Config, Settings, TeacherConfig, define_setting, make_config
from rhotl.errors import RhotlError
from rhotl.tabular.table import TableOptions

if TYPE_CHECKING:
    from rhotl.datasets.dataset import Dataset


@dataclasses.dataclass(frozen=True)
class TrainFlags(Settings):
    dataset: str | None = define_setting(
        None,
        "A built-in set: sample (the default), travel, hotel, mobile, reviews, mr, sst or "
        "sst_sentences.",
    )
    data: tuple[str, ...] = define_setting((), "Labelled table, or the file of one class.")
    clauses: str | None = define_setting(None, "Table of labelled clauses.")
    test_data: tuple[str, ...] = define_setting((), "Labelled table to score the model on.")
    label_order: str = define_setting(
        "", "The labels from most negative to most positive, with commas."
    )
    collapse_stars: int | None = define_setting(
        None,
        "Train on 3 classes (1-2 stars, 3, 4-5) or on 2 (skipping 3 stars) instead of ratings.",
        minimum=2,
        maximum=3,
    )
    lexicon: tuple[str, ...] = define_setting((), "Your own word list: a file, directory or zip.")
    embeddings: str | None = define_setting(
        None, "Initial embeddings: a directory of `rhotl embed`, or a word2vec, GloVe or .vec file."
    )
    unlabelled: tuple[str, ...] = define_setting((), "More texts, for the --teacher to label.")
    init_from: str = define_setting(
        "pretrained",
        "The initial weights: pretrained (the shipped model of the texts' language, if the other "
        "flags fit it), none, or the directory of a model.",
    )
    folds: int | None = define_setting(
        None,
        "First cross-validate on the training texts, in this many folds.",
        minimum=2,
        maximum=1000,
    )
    preset: str = define_setting(
        "default", "A set of values for the other flags.", choices=[*PRESETS]
    )
    output: str | None = define_setting(
        None, "Directory for the model. The default is a new one in runs/."
    )
    tensorboard: str | None = define_setting(
        None, "Directory for TensorBoard events. Needs the tensorboard extra."
    )
    bfloat16: bool = define_setting(False, "Multiply matrices in bfloat16; weights stay float32.")
    resume: bool = define_setting(False, "Continue from the last checkpoint in --output.")
    overwrite: bool = define_setting(False, "Replace the model in --output.")


FLAGS = (TrainFlags, TableOptions, Config, TeacherConfig, HostFlags)


def run_command(
    texts: list[str],
    train_flags: dict[str, Any],
    table_options: dict[str, Any],
    settings: dict[str, Any],
    teacher: dict[str, Any],
    hosts: dict[str, Any],
) -> None:
    flags, options = TrainFlags(**train_flags), TableOptions(**table_options)
    _validate_flags(flags, texts, table_options)
    make_config(flags.preset, **settings)  # Reports a bad value before any download.
    initialize_distributed(HostFlags(**hosts))
    from rhotl.api import train_dataset
    from rhotl.datasets.loading import read_unlabelled_texts
    from rhotl.runtime.devices import is_primary_host
    from rhotl.utils.console import catch_stop_signals

    unlabelled = [
        text for path in flags.unlabelled for text in read_unlabelled_texts(path, options)
    ]
    dataset = _load_dataset(flags, options)
    output = flags.output or _get_default_output(flags)
    with catch_stop_signals() as is_stop_requested:
        result = train_dataset(
            dataset,
            preset=flags.preset,
            lexicon=flags.lexicon,
            init_from=flags.init_from,
            embeddings=flags.embeddings,
            unlabelled=unlabelled,
            tensorboard=flags.tensorboard,
            folds=flags.folds,
            bfloat16=flags.bfloat16,
            output=output,
            resume=flags.resume,
            overwrite=flags.overwrite,
            show_progress=True,
            is_stop_requested=is_stop_requested,
            **settings,
            **teacher,
        )
    if is_primary_host():
        _print_results(result.metrics, flags, output, texts)


def _print_results(
    metrics: dict[str, Any], flags: TrainFlags, output: str, texts: list[str]
) -> None:
    from rhotl.classifier.table_prediction import format_predictions
    from rhotl.metrics import format_metrics
    from rhotl.training.cross_validation import format_fold_metrics

    split = "test" if "test" in metrics else "validation"
    print(f"{split.title()}: {format_metrics(metrics[split])}")
    if flags.folds:
        print(f"{flags.folds} folds: {format_fold_metrics(metrics['cross_validation'])}")
    elif flags.dataset == "mr":
        print("MR has no test set, so this is one tenth of it; --folds=10 scores all ten.")
    if _get_dataset_name(flags) == "sample":
        print("The sample is model-written: these scores show that rhotl runs, not how well.")
    print(f"Saved to {output}")
    if texts:
        lines = format_predictions(output, texts)
        print("", *(f"{line}\t{text}" for line, text in zip(lines, texts, strict=True)), sep="\n")


def _validate_flags(flags: TrainFlags, texts: list[str], table_options: dict[str, Any]) -> None:
    has_files = flags.data or flags.clauses
    if flags.dataset and has_files:
        raise RhotlError("Give either --dataset or your own --data and --clauses, not both.")
    # These two also apply to a file of unlabelled texts.
    file_flags = table_options.keys() - ({"text_column", "encoding"} if flags.unlabelled else set())
    has_label_flags = flags.label_order or flags.collapse_stars
    if not has_files and (flags.test_data or has_label_flags or file_flags):
        raise RhotlError("Flags about files and labels need your own file: give --data=FILE.")
    check_not_file_names(texts, "data")


def _load_dataset(flags: TrainFlags, options: TableOptions) -> "Dataset":
    from rhotl.datasets.builtin import load_dataset
    from rhotl.datasets.loading import read_dataset
    from rhotl.datasets.splits import select_fold

    if flags.data or flags.clauses:
        files = flags.data, flags.clauses, flags.test_data
        return read_dataset(*files, options, flags.label_order, collapse_stars=flags.collapse_stars)
    dataset = load_dataset(_get_dataset_name(flags))
    if flags.dataset == "mr" and not flags.folds:
        return select_fold(dataset, 0, 10, seed=0)
    return dataset


def _get_dataset_name(flags: TrainFlags) -> str:
    file = flags.data[0] if flags.data else flags.clauses
    return pathlib.PurePath(file).stem if file else flags.dataset or "sample"


def _get_default_output(flags: TrainFlags) -> str:
    """Returns the first unused of `runs/NAME`, `runs/NAME-2`, ...; to resume, the last used."""
    first = latest = f"runs/{_get_dataset_name(flags)}"
    for path in itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2))):
        if flags.overwrite or not pathlib.Path(path).exists():
            break
        latest = path
    return latest if flags.resume else path
