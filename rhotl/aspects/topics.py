"""Topics, which are named lists of phrases, and the text file that holds them."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from etils import epath

from rhotl.errors import RhotlError
from rhotl.utils.decoding import open_text
from rhotl.utils.filesystem import read_builtin_entries, write_atomically

MAX_TOPICS, MAX_PHRASES = 1_000, 100_000

_NAME_SEPARATOR = re.compile(r"[:：\t]")
_GROUP_SEPARATOR = re.compile(r"[|｜]")
_PHRASE_SEPARATOR = re.compile(r"[,，、;；\t]")
_HEADER = "# name: phrases | phrases that count only as an aspect term | phrases that yield to other topics"  # noqa: E501


class Topic(NamedTuple):
    """A topic's display name, and the phrases that refer to it.

    Attributes:
        name: the value of `Aspect.topic`.
        phrases: these count wherever they occur.
        terms: these count only inside a tagged aspect term, so the verb "rate" is not a price.
        weak_phrases: these yield to any other topic of the same term or, outside a term, of the
            same clause, so "slow delivery" is not also about speed.
    """

    name: str
    phrases: tuple[str, ...] = ()
    terms: tuple[str, ...] = ()
    weak_phrases: tuple[str, ...] = ()

    @property
    def phrase_groups(self) -> tuple[tuple[str, ...], ...]:
        return self.phrases, self.terms, self.weak_phrases


@dataclasses.dataclass(frozen=True)
class Topics:
    """An ordered list of topics. A phrase that is listed twice belongs to its first topic."""

    entries: tuple[Topic, ...]

    def __post_init__(self) -> None:
        phrase_count = sum(len(group) for topic in self.entries for group in topic.phrase_groups)
        if len(self.entries) > MAX_TOPICS or phrase_count > MAX_PHRASES:
            raise RhotlError(
                f"Got {len(self.entries):,} topics with {phrase_count:,} phrases; "
                f"the limits are {MAX_TOPICS:,} and {MAX_PHRASES:,}."
            )

    @property
    def names(self) -> list[str]:
        return [topic.name for topic in self.entries]

    @classmethod
    def from_mapping(cls, phrases_by_name: Mapping[str, Iterable[str]]) -> Self:
        """Converts `{"delivery": ["courier", "shipping"]}`. An empty list stands for the name."""
        entries = []
        for name, values in phrases_by_name.items():
            is_list = isinstance(values, Iterable) and not isinstance(values, str)
            phrases = tuple(values) if is_list else (values,)
            if not all(isinstance(text, str) and text.strip() for text in (name, *phrases)):
                raise RhotlError(
                    f"topics maps {name!r} to {values!r}; map a name to a list of phrases."
                )
            entries.append(Topic(name, phrases or (name,)))  # type: ignore[arg-type]
        return cls(tuple(entries))


@functools.cache
def load_builtin_topics(language: str) -> Topics:
    """Returns the common review topics of `language`, "zh" or "en"."""
    path = f"{language}/topics.txt"
    return _parse_topics(read_builtin_entries(path), path)


@functools.cache
def load_generic_words(language: str) -> dict[str, list[str]]:
    """Returns the words that name no topic, by the `[section]` of `not_topics.txt` they are in."""
    sections: dict[str, list[str]] = {}
    for line in read_builtin_entries(f"{language}/not_topics.txt"):
        if line.startswith("["):
            words = sections.setdefault(line.strip("[]"), [])
        else:
            words += line.split()
    return sections


def read_topics(path: epath.PathLike) -> Topics:
    """Reads a topics file.

    Args:
        path: A local or gs:// text file with one `name: phrase, phrase` a line. A name alone is
            also the topic's only phrase.

    Returns:
        The topics, for `extract_aspects`.
    """
    with open_text(path) as lines:
        return _parse_topics(lines, str(path))


def write_topics(topics: Topics, path: epath.PathLike, overwrite: bool = False) -> None:
    """Writes a topics file atomically, for editing and for `read_topics`.

    Args:
        topics: The result of `discover_topics` or `read_topics`.
        path: A local or gs:// file.
        overwrite: Whether to replace an existing file.
    """
    lines = [_HEADER]
    for topic in topics.entries:
        groups = " | ".join(map(", ".join, topic.phrase_groups)).rstrip(" |")
        line = f"{topic.name}: {groups.lstrip()}"
        if len(line.splitlines()) > 1 or line.startswith("#") or _parse_line(line) != topic:
            raise RhotlError(
                f"The topic {topic.name!r} cannot be written to {path}; "
                "remove the separators (: , ; |) and outer spaces from its name and phrases."
            )
        lines.append(line)
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_bytes("\n".join([*lines, ""]).encode())


def _parse_topics(lines: Iterable[str], file_name: str) -> Topics:
    """Lines with the same name add up to one topic."""
    groups_by_name: dict[str, list[list[str]]] = {}
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if not line or line.startswith("#"):
            continue
        if not (topic := _parse_line(line)):
            raise RhotlError(
                f"Line {line_number} of {file_name} is {line[:60]!r}; "
                "write one topic a line, such as 'delivery: courier, shipping'."
            )
        groups = groups_by_name.setdefault(topic.name, [[], [], []])
        for group, phrases in zip(groups, topic.phrase_groups, strict=True):
            group.extend(phrases)
    if not groups_by_name:
        raise RhotlError(f"{file_name} lists no topic; write lines such as 'delivery: courier'.")
    return Topics(tuple(Topic(name, *map(tuple, rest)) for name, rest in groups_by_name.items()))


def _parse_line(line: str) -> Topic | None:
    """Returns None for a line that is malformed."""
    name, *rest = map(str.strip, _NAME_SEPARATOR.split(line, maxsplit=1))
    groups = [
        tuple(filter(None, map(str.strip, _PHRASE_SEPARATOR.split(group))))
        for group in itertools.chain(*map(_GROUP_SEPARATOR.split, rest))
    ]
    is_unnamed_list = not rest and _PHRASE_SEPARATOR.search(name)
    if not name or name[0] in '{}[]"' or len(groups) > len(Topic._fields) - 1 or is_unnamed_list:
        return None
    return Topic(name, *groups) if any(groups) else Topic(name, (name,))
