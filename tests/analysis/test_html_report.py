import pathlib
import re
import string

import pytest

from rhotl.analysis.html_report import load_messages

MARKUP = "</script><img/src=x/onerror=\"alert('b')\">&amp;{{1}}{0}%s<!--$x^$"


@pytest.fixture
def open_report(browser, analyze):
    """Opens the report of the given data. A script error or any request fails the test."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or problems.append(r.url))

    def open_page(data, **options):
        analysis = analyze(data, "report.html", **options)
        page.goto(pathlib.Path("report.html").resolve().as_uri())
        return page, analysis

    yield open_page
    page.close()
    assert problems == []


def test_languages_have_same_messages():
    def get_placeholders(messages):
        return {
            key: set(text)
            if isinstance(text, dict)
            else {field[1] for field in string.Formatter().parse(text)} - {None}
            for key, text in messages.items()
        }

    messages = load_messages()
    assert get_placeholders(messages["zh"]) == get_placeholders(messages["en"])


@pytest.mark.parametrize(
    ("text", "language", "title"),
    [
        ("bad 物流", None, "评论分析报告"),
        ("bad price", None, "Review analysis"),
        ("bad 物流", "en", "Review analysis"),
    ],
)
def test_report_language(analyze, text, language, title):
    analyze([text], "report.html", report_language=language)
    assert f"<h1>{title}</h1>" in pathlib.Path("report.html").read_text("utf-8")


def test_figures_link_to_their_reviews(open_report, planted_reviews):
    page, analysis = open_report(planted_reviews)
    cards = page.locator("#differences .card", has_text="Complaints:")
    assert cards.locator("small:first-child").all_inner_texts() == ["C · 2024-07"]
    july = analysis.periods[6].complaints["battery"]
    shop = next(group for group in analysis.groups if group.name == "C").complaints["battery"]
    for link, count, caption in [
        (page.locator("#complaints .topic").first, analysis.complaints[0].review_count, ""),
        (page.locator("#groups .significant a").last, shop, "· C ·"),
        (page.locator("figure", has_text="battery").locator("svg a").nth(6), july, "2024-07"),
        (cards.first, analysis.differences[0].review_count, "C · 2024-07"),
    ]:
        link.click()
        assert page.inner_text("#range") == f"1–25 of {count}"
        assert page.locator("#list .selected").all_inner_texts() == ["bad battery."] * 25
        assert all(caption in text for text in page.locator("#list small").all_inner_texts())
    page.click("#next")
    assert page.inner_text("#range").startswith("26–")
    page.click("#reset")
    page.fill("#search", "ORDER 4799.")
    assert page.locator("#list p").all_inner_texts() == planted_reviews["text"][-1:]
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_sampled_list_states_full_count(open_report, monkeypatch):
    monkeypatch.setattr("rhotl.analysis.sampling.MAX_SAMPLE_REVIEWS", 10)
    page, _ = open_report(["bad price."] * 50 + ["bad screen."])
    page.click("#complaints .topic >> nth=0")
    assert page.inner_text("#range") == "1–9 of 9 sampled from 50"
    page.click("#complaints .topic >> nth=1")
    assert page.inner_text("#range") == "1–1 of 1"


def test_user_text_is_escaped(open_report):
    text = f"😀😀 bad {MARKUP} indeed. Fine."
    data = {"text": [text] * 2, MARKUP: [MARKUP, "b"], "date": ["2024-01", "2024-02"]}
    page, _ = open_report(data, text_column="text", group_by=MARKUP)
    assert page.locator("img").count() == 0
    assert page.locator("#list p").all_inner_texts() == [text] * 2
    assert page.locator("#list .clause").first.inner_text() == f"bad {MARKUP} indeed."
    for selector in ("#list b", "#complaints .name b", "#groups thead th", "#groups tbody th"):
        assert page.locator(selector).first.inner_text() == MARKUP


def test_outlier_date_does_not_stretch_charts(analyze):
    dates = ["2024-01-05", "2024-06-05"] * 100 + ["2004-01-05"]
    analyze({"text": ["bad price."] * 201, "date": dates}, "report.html")
    page = pathlib.Path("report.html").read_text("utf-8")
    assert re.search("The charts show (.*?) to (.*?)[.]", page).groups() == ("2024-01", "2024-06")
