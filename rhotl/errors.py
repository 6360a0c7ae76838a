"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Collection


class RhotlError(ValueError):
    """Bad input. The message gives the bad value, the valid ones and the next step."""


class TrainingInterrupted(Exception):
    """A run was asked to stop, and has saved a checkpoint to resume from."""


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raises `RhotlError` unless `value`, of the parameter `name`, is one of `choices`."""
    if value not in choices:
        raise RhotlError(f"{name} is {value!r}; choose from {', '.join(map(str, choices))}.")
