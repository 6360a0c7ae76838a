"""usage: rhotl lexicon --data=FILE [--clauses=FILE] [--output=words.csv]
       rhotl lexicon --model_dir=DIR --data=FILE [--output=audit.csv]

Induces polar words from labelled texts. With a model, it lists instead the model's polar words with
the highest flip probability; those texts need no labels. Either list, once you have edited it,
goes to `rhotl train --lexicon=FILE`.
"""

import dataclasses
from typing import Any

from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError
from rhotl.tabular.table import TableOptions
from rhotl.utils.decoding import STANDARD_STREAM
from rhotl.utils.filesystem import check_not_input


@dataclasses.dataclass(frozen=True)
class LexiconFlags(Settings):
    data: tuple[str, ...] = define_setting((), "Table of texts, or the file of one class.")
    clauses: str | None = define_setting(None, "Table of labelled clauses.")
    dataset: str | None = define_setting(None, "Built-in dataset, whose training texts are used.")
    label_order: str = define_setting(
        "", "The labels from most negative to most positive, with commas."
    )
    model_dir: str | None = define_setting(
        None, "Directory of a saved model, whose list is audited."
    )
    output: str = define_setting(
        STANDARD_STREAM, "File to write: .csv or .tsv; - is standard output."
    )
    rows: int = define_setting(1000, "Maximum number of words to list.", minimum=1)
    overwrite: bool = define_setting(False, "Replace the output if it exists.")


FLAGS = (LexiconFlags, TableOptions)


def run_command(
    arguments: list[str], flag_values: dict[str, Any], read_values: dict[str, Any]
) -> None:
    flags, options = LexiconFlags(**flag_values), TableOptions(**read_values)
    files = [*flags.data, *filter(None, [flags.clauses])]
    if arguments or bool(files) == bool(flags.dataset):
        raise RhotlError("Give either your files as --data=FILE, or a name with --dataset.")
    from rhotl.annotation.word_lists import (
        check_word_list_output,
        write_induced_words,
        write_lexicon_audit,
    )
    from rhotl.datasets.builtin import load_dataset
    from rhotl.datasets.loading import read_dataset
    from rhotl.tabular.readers import read_texts

    check_not_input(flags.output, files)
    check_word_list_output(flags.output, flags.overwrite)
    dataset = load_dataset(flags.dataset) if flags.dataset else None
    if flags.model_dir:
        file_texts = (text for file in files for text in read_texts(file, options))
        texts = dataset.train.texts if dataset else file_texts
        write_lexicon_audit(flags.model_dir, texts, flags.output, flags.rows, flags.overwrite)
    else:
        dataset = dataset or read_dataset(flags.data, flags.clauses, (), options, flags.label_order)
        write_induced_words(dataset, flags.output, flags.rows, flags.overwrite)
