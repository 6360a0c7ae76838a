"""absl flags derived from `Settings` dataclasses, and the flags that commands share."""

import dataclasses
import os
import re
import sys
import types
import typing
from collections.abc import Sequence
from typing import Any

from absl import flags

from rhotl.config import Settings, define_setting
from rhotl.errors import RhotlError

_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple[str, ...]: flags.DEFINE_multi_string,
}

MODEL_DIR_HELP = "Directory of a saved model. If unset, the shipped models are used."
INPUT_HELP = "Table or file of one text a line; - is standard input."
_FILE_NAME = re.compile(
    r"-|gs://\S+|(?:\S+ ){0,2}\S+\.(?:[ct]sv|tab|xls[xmb]?|ods|jsonl?|ndjson|txt|parquet|gz|zip)",
    re.IGNORECASE,
)


def define_flags(groups: Sequence[type[Settings]]) -> flags.FlagValues:
    """Defines one absl flag for each field; a tuple field is a repeatable flag.

    Args:
        groups: The `Settings` dataclasses of a command.

    Returns:
        A new flag registry.
    """
    registry = flags.FlagValues()
    for group in groups:
        hints = typing.get_type_hints(group)
        for field in dataclasses.fields(group):
            value_type = hints[field.name]
            if isinstance(value_type, types.UnionType):
                value_type, _ = typing.get_args(value_type)
            help_text = field.metadata["help"]
            if field.metadata["choices"]:
                help_text += f" One of: {', '.join(field.metadata['choices'])}."
            default = None if field.default == () else field.default
            _DEFINERS[value_type](
                field.name, default, help_text, flag_values=registry, module_name="rhotl"
            )
            if value_type == tuple[str, ...]:  # Replaces the suffix that absl appends.
                registry[field.name].help = help_text + " Repeatable."
    return registry


def parse_flags(
    groups: Sequence[type[Settings]], arguments: Sequence[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Parses a command line.

    Args:
        groups: The `Settings` dataclasses of a command.
        arguments: The arguments after the command name.

    Returns:
        For each group, the explicitly passed values by field name; and the positional arguments.
    """
    registry = define_flags(groups)
    try:
        positional = registry(["rhotl", *arguments])[1:]
    except flags.Error as error:
        raise RhotlError(f"{str(error).rstrip('.')}. See --help for the flags.") from error
    for name in registry:
        if registry[name].present > 1 and not isinstance(registry[name].value, list):
            raise RhotlError(
                f"--{name} is given {registry[name].present} times, but takes one value; "
                "give it once."
            )
    flag_values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in registry.flag_values_dict().items()
        if registry[name].present
    }
    names = ([field.name for field in dataclasses.fields(group)] for group in groups)
    return [
        {name: flag_values[name] for name in group if name in flag_values} for group in names
    ], positional


@dataclasses.dataclass(frozen=True)
class TextInputFlags(Settings):
    model_dir: str | None = define_setting(None, MODEL_DIR_HELP)
    input: tuple[str, ...] = define_setting((), INPUT_HELP)


def check_inputs(flags: TextInputFlags, texts: list[str]) -> str | None:
    """Validates the inputs of a command that runs inference on texts.

    Args:
        flags: The parsed flags.
        texts: The positional arguments.

    Returns:
        The model directory, or None for the shipped models.
    """
    check_not_file_names(texts, "input")
    if texts and flags.input:
        raise RhotlError(f"Give either --input or texts such as {texts[0]!r}, not both.")
    if not (texts or flags.input) and sys.stdin.isatty():
        raise RhotlError("Give a file with --input, or texts as arguments.")
    return flags.model_dir


def check_not_file_names(texts: list[str], flag_name: str) -> None:
    """Raises `RhotlError` if a positional argument is a path.

    Args:
        texts: The positional arguments.
        flag_name: The flag that the error message suggests for paths.
    """
    for text in texts:
        is_directory = os.sep in text and os.path.isdir(text)
        if _FILE_NAME.fullmatch(text) or os.path.isfile(text) or is_directory:
            raise RhotlError(
                f"{text!r} is a path, not a text to label; give each file as --{flag_name}=FILE."
            )
