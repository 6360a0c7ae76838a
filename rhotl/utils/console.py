"""Console I/O: logging, progress bars, stop signals and safe display of user text."""

import contextlib
import logging
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator

_WHITESPACE = re.compile(r"[\t\n\v\f\r\x85\u2028\u2029]")
# Control characters, bidirectional overrides, and code points that are invalid in UTF-8 or XML.
_UNSAFE_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@contextlib.contextmanager
def log_to_stderr(level: int) -> Iterator[None]:
    """Sends the "rhotl" logger's records to standard error inside the `with` block.

    Args:
        level: The minimum logging level.
    """
    logger, handler = logging.getLogger("rhotl"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = True


@contextlib.contextmanager
def open_progress_bar(total: int | None, enabled: bool) -> Iterator[Callable[[int, str], None]]:
    """Displays a progress bar, if standard error is a terminal.

    Args:
        total: The final count, or None if it is unknown.
        enabled: If false, nothing is displayed.

    Yields:
        The function `update(count, description)`.
    """
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (enabled and console.is_terminal)
    ) as bar:
        task = bar.add_task("starting", total=total)
        yield lambda count, description: bar.update(task, completed=count, description=description)


@contextlib.contextmanager
def catch_stop_signals() -> Iterator[Callable[[], bool]]:
    """Catches the first SIGINT or SIGTERM, then restores the original handlers.

    Yields:
        A function that returns whether a signal has been received.
    """
    requested = threading.Event()
    original_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }

    def restore_handlers() -> None:
        for signal_number, handler in original_handlers.items():
            signal.signal(signal_number, handler)

    def request_stop(*_: object) -> None:
        requested.set()
        restore_handlers()

    for signal_number in original_handlers:
        signal.signal(signal_number, request_stop)
    try:
        yield requested.is_set
    finally:
        restore_handlers()


def sanitize_text(value: object) -> str:
    """Replaces line breaks with spaces, and control characters with �.

    Args:
        value: Any object, which is converted with `str`.

    Returns:
        One line of the same length.
    """
    if (text := str(value)).isprintable():  # Nearly every value, and faster than the searches.
        return text
    return _UNSAFE_CHARACTER.sub("\ufffd", _WHITESPACE.sub(" ", text))


def format_values(values: Iterable[object], limit: int = 12) -> str:
    """Formats values for a log or error message.

    Args:
        values: The values. Strings are truncated to 30 characters.
        limit: The maximum number of values to include.

    Returns:
        A comma-separated list.
    """
    representations = [repr(value[:30] if isinstance(value, str) else value) for value in values]
    return ", ".join(representations[:limit] + ["…"] * (len(representations) > limit))
