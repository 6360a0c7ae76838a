"""Normalization that changes a text's length: markup, mentions, contractions, word spacing.

Each step searches many joined texts at once, and no edit crosses a line break.
"""

import functools
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

import ahocorasick_rs
import numpy as np

from rhotl.text.normalization import (
    HAN_CHARACTER,
    HAN_PATTERN,
    Edit,
    OffsetMap,
    apply_edits,
    find_entity_edits,
    find_tag_edits,
    is_han,
    map_characters,
    to_code_points,
)

_MAX_EMAIL_USER_LENGTH = 64
_MENTION = re.compile(
    r"@(?:(?<=[a-z0-9]@)(?P<domain>[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){0,3}\.[a-z]{2,6}(?![a-z]))"
    r"|(?<![a-z0-9]@)(?!\d+(?:[ap]m|k)?(?![\w-]))"  # Not "cr@p", "@5pm" or "@10".
    # In a leading "@bob这家店很好" nothing else delimits the name.
    rf"(?:(?<![^\n]@)[a-z0-9_]{{2,30}}(?=[{HAN_PATTERN}][\w·-]{{0,30}}+(?![ :]))"
    rf"|\w[\w·-]{{0,19}}+(?![\w·-])|[a-z0-9_-]{{1,30}}+):?) *"
)
_MENTION_PREFIX = re.compile(r" *(?://|回复|\brt )? *\Z")
_EMAIL_USER = re.compile(r" *[a-z0-9._+-]+\Z")

_NEGATED_STEMS = "is are was were do does did has have had ca could wo would should must need ai"
_STEMS_BY_CLITIC = {
    "'m": "i",
    "'ve": "i you we they could would should",
    "'re": "you they",
    "'ll": "you they it",
    "'s": "that what there",
}
# For `bytes.translate`: replaces what is no part of a lower-case English word with a space.
WORD_BYTES = bytes(
    code if chr(code) in f"{string.ascii_lowercase}{string.digits}'" else ord(" ")
    for code in range(256)
)

_MAX_MEAN_WORD_LENGTH = 3
_SPACES = re.compile(" +")
_LATIN_GAP = re.compile("[a-z0-9] +[a-z0-9]")
# Words that are often a whole clause, although the dictionary does not tag them as adjectives.
_ONE_WORD_CLAUSE = re.compile(
    "好[吃喝用看玩评]|差评|难吃|喜欢|满意|失望|推荐|实惠|新鲜|卫生|正品|垃圾|谢谢|划算|超值|给力|很.|赞|棒"
)


class RepairedText(NamedTuple):
    """A normalized text, with the offset maps from its source."""

    text: str
    offset_maps: tuple[OffsetMap, ...]  # One for each step that edited the text, in order.

    def map_from_source(self, offsets: np.ndarray) -> np.ndarray:
        """Maps the `offsets` of line starts in the source to offsets in `text`."""
        for offset_map in self.offset_maps:
            offsets = offset_map.map_to_target(offsets)
        return offsets

    def map_to_source(self, spans: np.ndarray) -> np.ndarray:
        """Maps `spans` of `text`, `[spans, 2]`, to spans of the source."""
        for offset_map in reversed(self.offset_maps):
            spans = offset_map.map_to_source(spans)
        return spans


def repair_text(text: str, language: str | None = None) -> RepairedText:
    """Normalizes a text into the form that models read.

    Args:
        text: One raw text, or many joined by line breaks.
        language: "en" restores contractions, "zh" joins segmented words, and None does both.

    Returns:
        The normalized text and its offset maps.
    """
    steps = [find_entity_edits, find_tag_edits, _find_mention_edits]
    if language != "zh":
        steps.append(_find_contraction_edits)
    if language != "en":
        steps.append(_find_word_spacing_edits)
    text, offset_maps = map_characters(text), []
    for find_edits in steps:
        if edits := list(find_edits(text)):
            text, offset_map = apply_edits(text, edits)
            offset_maps.append(offset_map)
    return RepairedText(text, tuple(offset_maps))


def _find_mention_edits(text: str) -> Iterator[Edit]:
    """Removes @names, with their reply and repost prefixes, and e-mail addresses."""
    previous_end, is_line_start = 0, False
    for match in _MENTION.finditer(text):
        start, end = match.span()
        pattern = _EMAIL_USER if match["domain"] else _MENTION_PREFIX
        if prefix := pattern.search(text, max(previous_end, start - _MAX_EMAIL_USER_LENGTH), start):
            start = prefix.start()
        is_line_start = (
            start == 0 or text[start - 1] == "\n" or (is_line_start and start == previous_end)
        )
        is_line_end = text[end : end + 1] in ("", "\n")
        yield start, end, "" if is_line_start or is_line_end else " "
        previous_end = end


def _find_contraction_edits(text: str) -> Iterator[Edit]:
    """Rewrites "isnt", "is n't" and "isn ' t" as "isn't"."""
    finder, contractions = _build_contraction_finder()
    words = f" {text} ".encode("ascii", "replace").translate(WORD_BYTES)
    previous_end = 0
    for index, start, end in finder.find_matches_as_indexes(words, overlapping=True):
        stem, spelling, clitic = contractions[index]
        start, end = start + len(stem), end - 2  # Both `words` and the patterns are padded.
        if start < previous_end or "\n" in text[start:end]:
            continue
        if spelling.startswith(" "):
            if text[start] != " ":
                continue
            yield start, start + 1, ""
            start += 1
        yield start, end, clitic
        previous_end = end


@functools.cache
def _build_contraction_finder() -> tuple[
    ahocorasick_rs.BytesAhoCorasick, list[tuple[str, str, str]]
]:
    """Returns a finder, and the stem, clitic spelling and standard clitic of each pattern."""
    negations = ("nt", "n t", "n 't", "n' t", "n ' t", "n''t", "'nt", " n't", " nt", " n ' t")
    contractions = [(stem, form, "n't") for stem in _NEGATED_STEMS.split() for form in negations]
    for clitic, stems in _STEMS_BY_CLITIC.items():
        forms = (clitic[1:], f" ' {clitic[1:]}")
        contractions += [(stem, form, clitic) for stem in stems.split() for form in forms]
    contractions.append(("it", " ' s", "'s"))
    patterns = [f" {stem}{form} ".encode() for stem, form, _ in contractions]
    return ahocorasick_rs.BytesAhoCorasick(patterns), contractions


def _find_word_spacing_edits(text: str) -> Iterator[Edit]:
    """Joins the words of each Chinese line that is already segmented with spaces."""
    for line_start, line_end in _find_densely_spaced_lines(text):
        line = text[line_start:line_end]
        if sum(map(_score_segmentation, line.split())) <= 0:
            continue
        end = line_start + len(line.rstrip())
        gaps = [gap.span() for gap in _SPACES.finditer(text, end - len(line.strip()), end)]
        separator_width = min((end - start for start, end in gaps), default=0)
        for start, end in gaps:
            if end - start > separator_width:  # A space that the unsegmented text had too.
                yield start, end, " "
            elif not _LATIN_GAP.match(text, start - 1, end + 1):
                yield start, end, ""


def _find_densely_spaced_lines(text: str) -> list[list[int]]:
    """Returns the spans of the Chinese lines whose spaces are as frequent as word boundaries."""
    if " " not in text or text.isascii():
        return []
    codes = to_code_points(f"\n{text}\n")
    line_breaks = np.flatnonzero(codes == ord("\n"))
    gap_counts = np.diff(np.flatnonzero(codes == ord(" ")).searchsorted(line_breaks))
    han_counts = np.diff(np.flatnonzero(is_han(codes)).searchsorted(line_breaks))
    is_dense = han_counts <= _MAX_MEAN_WORD_LENGTH * (gap_counts + 1)
    lines = np.flatnonzero(is_dense & (gap_counts > 0) & (han_counts > 0))
    return np.stack([line_breaks[lines], line_breaks[lines + 1] - 1], axis=1).tolist()


def _score_segmentation(substring: str) -> int:
    """Returns the evidence that the spaces around `substring` separate words, not clauses.

    It is 1 for a word that is no clause on its own, -1 for a phrase, and otherwise 0.
    """
    import rjieba

    if not HAN_CHARACTER.search(substring):
        return int(substring in ",。!?、;")
    if _ONE_WORD_CLAUSE.fullmatch(substring):
        return 0
    (_, tag), *other_words = rjieba.tag(substring)
    if other_words:
        return -int(len(substring) > 2)
    return int(tag[0] not in "ail")
