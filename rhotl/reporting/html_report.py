"""The self-contained HTML report of explanations."""

import collections
import logging
from collections.abc import Iterator, Sequence
from typing import TypeVar

from etils import epath

from rhotl.classifier.base import Clause, Word, stream_explanations
from rhotl.classifier.pretrained import load_model
from rhotl.classifier.table_prediction import check_any_labelled
from rhotl.config import MAX_CHARACTERS, Config
from rhotl.errors import RhotlError
from rhotl.reporting.summary import PolarityScale, Summary, is_flipped, summarize_explanations
from rhotl.reporting.templating import render_template
from rhotl.tabular.readers import NumberedTexts
from rhotl.utils.console import open_progress_bar
from rhotl.utils.filesystem import check_output_file, write_atomically

logger = logging.getLogger("rhotl")

_Span = TypeVar("_Span", Clause, Word)

# Above these limits, a browser is slow to open the page.
MAX_REPORT_REVIEWS = 20_000
MAX_REPORT_CHARACTERS = 5_000_000


def render_page(
    summary: Summary, scale: PolarityScale, config: Config, source: str
) -> Iterator[str]:
    """Renders the report.

    Args:
        summary: The aggregated explanations.
        scale: Maps labels to polarities.
        config: The model's configuration.
        source: Name of the input, for the heading.

    Returns:
        An iterator over chunks of HTML.
    """
    return render_template(
        "rhotl.reporting",
        "report",
        **summary._asdict(),
        scale=scale,
        config=config,
        source=source,
        iter_segments=_iter_segments,
        get_cue_words=_get_cue_words,
        is_flipped=is_flipped,
    )


def write_report(
    model_dir: epath.PathLike | None,
    texts: NumberedTexts,
    source: str,
    output: epath.PathLike,
    overwrite: bool = False,
) -> None:
    """Explains texts and writes one self-contained HTML page.

    Args:
        model_dir: Directory of a saved model, or None for the shipped models.
        texts: Pairs of a row number and a text.
        source: Name of the input, for the heading.
        output: The .html file to write.
        overwrite: Whether to replace an existing `output`.
    """
    check_output_file(output, overwrite)
    reviews = _collect_reviews(texts, source)
    model = load_model(model_dir)
    scale, explanations = PolarityScale(model.labels, model.ordered), {}
    with open_progress_bar(len(reviews), enabled=True) as update_progress:
        for row_number, explanation in zip(
            reviews, stream_explanations(model, reviews.values()), strict=True
        ):
            explanations[row_number] = explanation
            update_progress(len(explanations), "explaining")
    check_any_labelled(
        collections.Counter(explanation.status for explanation in explanations.values())
    )
    page = render_page(summarize_explanations(explanations, scale), scale, model.config, source)
    with write_atomically(output, overwrite) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(chunk.encode() for chunk in page)
    logger.info(f"Wrote the report to {output}")


def _iter_segments(text: str, spans: Sequence[_Span], start: int = 0) -> Iterator[str | _Span]:
    """Yields `spans` and the substrings between them; `start` is `text`'s offset in its review."""
    position = 0
    for span in spans:
        if gap := text[position : span.start - start]:
            yield gap
        yield span
        position = span.end - start
    if remainder := text[position:]:
        yield remainder


def _get_cue_words(clause: Clause) -> list[Word]:
    return [word for word in clause.words if word.cue != "other"]


def _collect_reviews(texts: NumberedTexts, source: str) -> dict[int, str]:
    reviews, character_count = {}, 0
    for row_number, text in texts:
        reviews[row_number] = text[: MAX_CHARACTERS + 1]  # Still exceeds the length limit.
        character_count += len(reviews[row_number])
        if len(reviews) > MAX_REPORT_REVIEWS or character_count > MAX_REPORT_CHARACTERS:
            raise RhotlError(
                f"{source} exceeds the limit for a report: {MAX_REPORT_REVIEWS:,} reviews and "
                f"{MAX_REPORT_CHARACTERS:,} characters. Pass --sample={len(reviews) // 2} for that "
                "many rows at random, or use `rhotl predict` to label them all."
            )
    if not reviews:
        raise RhotlError(f"{source} has no rows; give a file with texts in it.")
    return reviews
