"""Renders an analysis as one HTML file that loads nothing else."""

import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import markupsafe
import numpy as np

from rhotl.analysis.aggregation import Report, select_displayed_groups
from rhotl.analysis.charts import MIN_RELIABLE_REVIEWS, Bar, draw_trend
from rhotl.analysis.opinions import Feature, Review
from rhotl.analysis.results import Difference, Segment, TopicSummary
from rhotl.analysis.statistics import FAMILY_WISE_ERROR_RATE, MIN_ODDS_RATIO
from rhotl.reporting.templating import read_template_file, render_template
from rhotl.utils.console import sanitize_text

_TABLE_TOPIC_COUNT = 8
_CHART_TOPIC_COUNT = 8
_MAX_DISPLAYED_TOPICS = 14
_MAX_CHART_PERIODS = 60
_NEGATIVE_REVIEW = Feature(None, "negative")


class _Trend(NamedTuple):
    title: str
    link: Mapping[str, str]
    fraction: float
    chart: markupsafe.Markup


def render_report(report: Report, language: str) -> Iterator[str]:
    """Yields the page in chunks, with its own text in `language`, "zh" or "en"."""
    view = _ReportView(report, load_messages()[language])
    return render_template(
        "rhotl.analysis",
        "analysis",
        view=view,
        analysis=report.analysis,
        messages=view.messages,
        Feature=Feature,
        min_reliable_reviews=MIN_RELIABLE_REVIEWS,
        min_odds_ratio=MIN_ODDS_RATIO,
        error_rate=f"{FAMILY_WISE_ERROR_RATE:.0%}",
    )


def load_messages() -> dict[str, dict[str, Any]]:
    """Returns the report's text, by language and key."""
    return tomllib.loads(read_template_file("rhotl.analysis", "messages.toml"))


def merge_differences(differences: Sequence[Difference]) -> list[Difference]:
    """Drops a group's or a period's difference if those of groups in periods explain it."""

    def compute_excess(difference: Difference) -> float:
        return (difference.fraction - difference.baseline_fraction) * difference.segment_size

    cell_excess: dict[tuple[str | None, ...], float] = {}
    for each in differences:
        if each.group is not None and each.period is not None:
            for key in ((each.topic, each.group, None), (each.topic, None, each.period)):
                cell_excess[key] = cell_excess.get(key, 0) + compute_excess(each)
    return [
        each
        for each in differences
        if each.polarity == "positive"
        or 2 * cell_excess.get((each.topic, each.group, each.period), 0) < compute_excess(each)
    ]


class _ReportView:
    """Selects and formats what the template shows."""

    def __init__(self, report: Report, messages: Mapping[str, Any]) -> None:
        self.messages = messages
        self._report, self._analysis = report, report.analysis
        analysis = report.analysis
        topics = analysis.complaints + analysis.praise
        self.features = [_NEGATIVE_REVIEW, Feature(None, "positive")]
        self.features += [Feature(topic.topic, topic.polarity) for topic in topics]
        self._feature_ids = {feature: index for index, feature in enumerate(self.features)}
        self._group_ids = {name: index for index, name in enumerate(report.groups.names)}
        self._period_ids = {name: index for index, name in enumerate(report.periods.names)}
        self._significant = {(d.topic, d.polarity, d.group, d.period) for d in analysis.differences}
        # Complaints about a topic say what to fix, so they come first.
        self.differences = sorted(
            merge_differences(analysis.differences),
            key=lambda each: (each.polarity == "positive", each.topic is None),
        )
        self.groups = select_displayed_groups(analysis.groups, analysis.differences)
        self.chart_periods = self._select_chart_periods()

    @staticmethod
    def format_fraction(fraction: float) -> str:
        return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"

    def format_feature(self, feature: Feature) -> str:
        if feature.topic is None:
            return self.messages[f"{feature.polarity}_reviews"]
        key = "complaints_about" if feature.polarity == "negative" else "praise_for"
        return self.messages[key].format(topic=feature.topic)

    def format_period(self, period: str) -> str:
        is_week = self._analysis.period_unit == "week"
        return self.messages["week_of"].format(date=period) if is_week else period

    def format_count(self, count: int, total: int) -> str:
        return self.messages["count_of"].format(count=f"{count:,}", total=f"{total:,}")

    def is_significant(
        self, feature: Feature, group: str | None, period: str | None = None
    ) -> bool:
        return (*feature, group, period) in self._significant

    @staticmethod
    def get_count(segment: Segment, feature: Feature) -> int:
        is_negative = feature.polarity == "negative"
        if feature.topic is None:
            return segment.negative_count if is_negative else segment.positive_count
        return (segment.complaints if is_negative else segment.praise).get(feature.topic, 0)

    def make_link(
        self,
        count: int,
        feature: Feature | None = None,
        group: str | None = None,
        period: str | None = None,
    ) -> dict[str, str]:
        """Returns the attributes of a link to the `count` reviews that match the arguments."""
        return {
            "href": "#reviews",
            "data-count": str(count),
            "data-feature": "" if feature is None else str(self._feature_ids[feature]),
            "data-group": "" if group is None else str(self._group_ids[group]),
            "data-period": "" if period is None else str(self._period_ids[period]),
        }

    def select_table_topics(self, topics: Sequence[TopicSummary]) -> list[TopicSummary]:
        significant = [d for d in self._analysis.differences if d.period is None]
        return _select_topics(topics, _TABLE_TOPIC_COUNT, significant)

    def iter_trends(self) -> Iterator[_Trend]:
        analysis, total = self._analysis, self._analysis.review_count
        significant = [d for d in analysis.differences if d.period is not None]
        counts = {_NEGATIVE_REVIEW: analysis.polarity_counts["negative"]}
        topics = _select_topics(analysis.complaints, _CHART_TOPIC_COUNT, significant)
        significant_names = {difference.topic for difference in significant}
        for topic in sorted(topics, key=lambda topic: topic.topic not in significant_names):
            counts[Feature(topic.topic, topic.polarity)] = topic.review_count
        segments = {segment.name: segment for segment in analysis.periods}
        for feature, count in counts.items():
            bars = [
                self._make_bar(feature, name, segments.get(name)) for name in self.chart_periods
            ]
            title, fraction = feature.topic or self.format_feature(feature), count / total
            yield _Trend(
                title, self.make_link(count, feature), fraction, draw_trend(bars, fraction)
            )

    def get_script_data(self) -> dict[str, Any]:
        """Returns the sample of reviews, and what the script needs to filter and label them."""
        report = self._report
        sampled_groups = {report.groups.get_name(review.row_index) for review in report.sample}
        sampled_groups.update(group.name for group in self.groups)
        sampled_groups.update(each.group for each in self.differences)
        return {
            "messages": self.messages,
            "isSampled": len(report.sample) < self._analysis.review_count,
            "features": [sanitize_text(self.format_feature(f)) for f in self.features],
            "groups": [
                [self._group_ids[group.name], sanitize_text(group.name)]
                for group in self._analysis.groups
                if group.name in sampled_groups
            ],
            "periods": [
                [self._period_ids[period.name], self.format_period(period.name)]
                for period in self._analysis.periods
            ],
            "reviews": list(map(self._serialize_review, report.sample)),
        }

    def _serialize_review(self, review: Review) -> list[Any]:
        report, row_index = self._report, review.row_index
        opinions = [
            [
                opinion.polarity,
                self._feature_ids.get(Feature(opinion.topic, opinion.polarity))
                if opinion.topic
                else None,
                opinion.clause_start,
                opinion.clause_end,
                opinion.term_start,
                opinion.term_end,
            ]
            for opinion in review.opinions
            if opinion.polarity != "neutral"
        ]
        rating = float(report.ratings[row_index])
        return [
            row_index + 1,
            sanitize_text(review.text),
            review.polarity,
            int(report.groups.ids[row_index]),
            int(report.periods.ids[row_index]),
            None if math.isnan(rating) else rating,
            opinions,
        ]

    def _select_chart_periods(self) -> Sequence[str]:
        """Returns the `_MAX_CHART_PERIODS` consecutive periods that hold the most reviews."""
        names, sizes = self._report.periods.names, np.zeros(len(self._period_ids), int)
        if not self._analysis.periods:
            return []
        for period in self._analysis.periods:
            sizes[self._period_ids[period.name]] = period.review_count
        width = min(_MAX_CHART_PERIODS, len(names))
        start = int(np.convolve(sizes, np.ones(width, int), "valid").argmax())
        filled = start + np.flatnonzero(sizes[start : start + width])
        return names[filled[0] : filled[-1] + 1]

    def _make_bar(self, feature: Feature, period: str, segment: Segment | None) -> Bar:
        if segment is None:
            return Bar(period, 0, 0, False, "", {})
        count, size = self.get_count(segment, feature), segment.review_count
        title = (
            f"{self.format_period(period)}: {self.format_fraction(count / size)} "
            f"({self.format_count(count, size)})"
        )
        link = self.make_link(count, feature, period=period)
        return Bar(
            period, count / size, size, self.is_significant(feature, None, period), title, link
        )


def _select_topics(
    topics: Sequence[TopicSummary], top_count: int, differences: Sequence[Difference]
) -> list[TopicSummary]:
    """Returns the `top_count` first topics, and others that are in `differences`."""
    significant = {(each.topic, each.polarity) for each in differences}
    selected = [
        topic
        for rank, topic in enumerate(topics)
        if rank < top_count or (topic.topic, topic.polarity) in significant
    ]
    return selected[:_MAX_DISPLAYED_TOPICS]
