"""The settings of an analysis."""

import dataclasses

from rhotl.config import LANGUAGES, define_setting
from rhotl.tabular.table import ReadOptions

DATE_ORDERS = ("dmy", "mdy", "ymd")
PERIOD_UNITS = ("day", "week", "month", "quarter", "year")
_INFERRED = "Inferred from the column names by default; an empty value turns it off."


@dataclasses.dataclass(frozen=True)
class AnalysisOptions(ReadOptions):
    """How to read the input, and which of its columns to compare topics by."""

    group_by: str | None = define_setting(
        None, f"Column to compare topics across, such as the shop or product. {_INFERRED}"
    )
    date_column: str | None = define_setting(None, f"Column of review dates. {_INFERRED}")
    rating_column: str | None = define_setting(None, f"Column of ratings. {_INFERRED}")
    date_order: str | None = define_setting(
        None, "Field order of dates such as 03/05/2024. Inferred by default.", choices=DATE_ORDERS
    )
    period: str | None = define_setting(
        None, "Length of a period. Chosen from the dates' span by default.", choices=PERIOD_UNITS
    )
    report_language: str | None = define_setting(
        None, "Language of the HTML report. The default is the reviews'.", choices=LANGUAGES
    )
    count_duplicates: bool = define_setting(
        False, "Count every copy of a long text that has the same group, date and rating."
    )

    @property
    def named_columns(self) -> list[str]:
        names = (self.text_column, self.group_by, self.date_column, self.rating_column)
        return [name for name in names if name]
