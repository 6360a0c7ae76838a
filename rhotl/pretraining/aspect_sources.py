"""Reads sentences whose aspect terms are marked: MAMS, Hu and Liu, DiaASQ and our own examples."""

import itertools
import json
import pathlib
import re
import zipfile
from collections.abc import Collection, Iterator
from typing import NamedTuple
from xml.etree import ElementTree

_CLASSES = {
    **dict.fromkeys(("negative", "neg", "-"), 0),
    **dict.fromkeys(("neutral", "neu", "0"), 1),
    **dict.fromkeys(("positive", "pos", "+"), 2),
}
_MARKED_TERM = re.compile(r"\[([^\[\]|]+)\|([-0+])\]")
_HU_LIU_FEATURE = re.compile(r"\s*([^,\[\]]+?)\s*\[([-+])\d?\]")


class Term(NamedTuple):
    start: int
    end: int
    polarity: int  # 0 is negative, 1 neutral and 2 positive.


class TaggedText(NamedTuple):
    text: str
    terms: list[Term]


def read_marked_lines(path: pathlib.Path) -> Iterator[TaggedText]:
    """Reads lines such as `Great [food|+] and rude [staff|-]`."""
    for line in filter(None, path.read_text("utf-8").splitlines()):
        terms = []
        while mark := _MARKED_TERM.search(line):
            terms.append(Term(mark.start(), mark.start() + len(mark[1]), _CLASSES[mark[2]]))
            line = line[: mark.start()] + mark[1] + line[mark.end() :]
        yield TaggedText(line, terms)


def read_mams(path: pathlib.Path) -> Iterator[TaggedText]:
    """Reads one XML file of MAMS-ATSA."""
    for sentence in ElementTree.parse(path).iter("sentence"):
        marks = (term.attrib for term in sentence.iter("aspectTerm"))
        terms = [Term(int(m["from"]), int(m["to"]), _CLASSES[m["polarity"]]) for m in marks]
        yield TaggedText(sentence.findtext("text", ""), terms)


def read_hu_liu(path: pathlib.Path, products: Collection[str] = ()) -> Iterator[TaggedText]:
    """Reads a zip of `feature[+2]##sentence` lines. A feature that is implicit has no span.

    Args:
        path: the zip, which has one file for each product.
        products: the stems of the files to read; all of them by default.

    Yields:
        Each sentence with its terms.
    """
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if "README" not in name]
        names = [name for name in names if not products or pathlib.PurePath(name).stem in products]
        files = list(map(archive.read, names))
    for line in b"\n".join(files).decode("latin-1").split("\n"):
        features, _, text = line.strip().partition("##")
        terms = [
            Term(*match.span(), _CLASSES[sign])
            for feature, sign in _HU_LIU_FEATURE.findall(features)
            if (match := re.search(rf"\b{re.escape(feature)}s?\b", text, re.IGNORECASE))
        ]
        if text:
            yield TaggedText(text, terms)


def read_diaasq(path: pathlib.Path) -> Iterator[TaggedText]:
    """Reads one JSON file of DiaASQ, whose offsets count the tokens of a whole dialogue."""
    for dialogue in json.loads(path.read_bytes()):
        polarities = {(row[2], row[3]): _CLASSES.get(row[6], 1) for row in dialogue["triplets"]}
        spans = sorted({(start, end) for start, end, _ in dialogue["aspects"]})
        first = 0
        for tokens in map(str.split, dialogue["sentences"]):
            offsets = [0, *itertools.accumulate(map(len, tokens))]
            terms = [
                Term(offsets[start - first], offsets[end - first], polarities.get((start, end), 1))
                for start, end in spans
                if first <= start < end <= first + len(tokens)
            ]
            yield TaggedText("".join(tokens), terms)
            first += len(tokens)
