"""Draws a fraction over time as an inline SVG bar chart whose bars are links."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import markupsafe
import matplotlib
from matplotlib import figure, ticker

MIN_RELIABLE_REVIEWS = 20
_MAX_TICK_LABELS = 4
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rhotl",
    "font.size": 8.5,
    "axes.edgecolor": "#b9c0c9",
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "xtick.color": "#b9c0c9",
    "xtick.labelcolor": "#535c68",
    "ytick.labelcolor": "#535c68",
    "ytick.major.size": 0,
}
_COLOR, _SIGNIFICANT_COLOR, _UNRELIABLE_COLOR = "#f0b27a", "#c2410c", "#dde1e6"


class Bar(NamedTuple):
    """One period. `attributes` go on the bar's link, and `title` is its tooltip."""

    label: str
    fraction: float
    segment_size: int
    is_significant: bool
    title: str
    attributes: Mapping[str, str]


def draw_trend(bars: Sequence[Bar], mean_fraction: float) -> markupsafe.Markup:
    """Draws a bar chart. Periods with few reviews are grey and do not set the scale.

    Args:
        bars: One for each consecutive period.
        mean_fraction: The height of the reference line.

    Returns:
        An `<svg>` element.
    """
    is_reliable = [bar.is_significant or bar.segment_size >= MIN_RELIABLE_REVIEWS for bar in bars]
    scaled = [bar for bar, reliable in zip(bars, is_reliable, strict=True) if reliable] or bars
    y_max = 1.18 * (max(bar.fraction for bar in scaled) or 0.01)
    positions = range(len(bars))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        chart = figure.Figure(figsize=(3.6, 1.6))
        axes = chart.add_axes(
            (0.11, 0.15, 0.87, 0.82), xlim=(-0.6, len(bars) - 0.4), ylim=(0, y_max)
        )
        colors = [
            _SIGNIFICANT_COLOR if bar.is_significant else _COLOR if reliable else _UNRELIABLE_COLOR
            for bar, reliable in zip(bars, is_reliable, strict=True)
        ]
        heights = [min(bar.fraction, y_max) for bar in bars]
        axes.bar(positions, heights, width=0.78, color=colors, clip_on=False)
        axes.axhline(mean_fraction, color="#535c68", linewidth=0.6, linestyle=(0, (4, 3)))
        for position, bar in enumerate(bars):
            if bar.is_significant:
                marker_height = bar.fraction + 0.07 * y_max
                axes.plot(
                    position, marker_height, "^", ms=4, color=_SIGNIFICANT_COLOR, clip_on=False
                )
            if bar.segment_size:  # A short bar is hard to click, so the link has the full height.
                span = axes.axvspan(position - 0.5, position + 0.5, alpha=0, zorder=3)
                span.set_gid(f"link-{position}")
        step = math.ceil(len(bars) / _MAX_TICK_LABELS)
        axes.set_xticks(positions[::step], [bar.label for bar in bars[::step]])
        axes.yaxis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
        axes.grid(axis="y")
        svg = io.StringIO()
        chart.savefig(svg, format="svg", transparent=True, metadata={"Date": None})
    return _add_links(ElementTree.fromstring(svg.getvalue()), bars)


def _add_links(root: ElementTree.Element, bars: Sequence[Bar]) -> markupsafe.Markup:
    """Turns a standalone SVG document into an HTML fragment that scales with its container."""
    for child in root.findall("{*}metadata") + root.findall("{*}defs[{*}style]"):
        root.remove(child)
    root.attrib = {"viewBox": root.attrib["viewBox"]}
    for element in list(root.iter()):
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}
        if element.tag == "g" and (group_id := element.attrib.pop("id", "")).startswith("link-"):
            bar = bars[int(group_id.removeprefix("link-"))]
            element.tag, element.attrib = "a", dict(bar.attributes)
            ElementTree.SubElement(element, "title").text = bar.title
    return markupsafe.Markup(" ".join(ElementTree.tostring(root, encoding="unicode").split()))
