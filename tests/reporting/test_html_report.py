import base64
import hashlib
import html.parser
import json
import os
import re
import shutil
import subprocess

import pytest

from rhotl.classifier.base import Explanation
from rhotl.config import Config
from rhotl.reporting.html_report import render_page
from rhotl.reporting.summary import PolarityScale, summarize_explanations

LABELS = ("bad", "so-so", "good")
MARKUP = "</script><img src=x onerror=\"a('b')\"> &amp; {{ 1 }} %s <!--"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def render_test_page(explanations, labels=LABELS, ordered=True, source="in.csv"):
    scale = PolarityScale(labels, ordered)
    summary = summarize_explanations(dict(enumerate(explanations, 1)), scale)
    return "".join(render_page(summary, scale, Config(language="en"), source))


class ParsedPage(html.parser.HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.shape, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.shape.append((tag, [name for name, _ in attrs]))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("ordered", [True, False])
def test_user_text_is_escaped(make_explanation, ordered):
    def parse_page(text):
        labels = ("bad", "so-so", "good", f"{text}?", f"{text}!")
        explanation = make_explanation((text, 0.1, 0.9), (text, 0.9), label=labels[-1])
        object.__setattr__(explanation.clauses[1], "label", labels[-1])
        explanation.clauses[1].probabilities[labels[-1]] = 0.8
        return ParsedPage(
            render_test_page([explanation, Explanation(text, "unknown")], labels, ordered, text)
        )

    marked_up = parse_page(MARKUP)
    assert marked_up.shape == parse_page("plain").shape
    assert MARKUP * 2 in marked_up.text


def test_page_sanitizes_control_characters(make_explanation):
    page = render_test_page([make_explanation(("a\x00\x1b\u202e\ud800b", 0.9))])
    assert "a����b" in page


def test_page_is_self_contained(make_explanation):
    page = render_test_page([make_explanation(("clean", 0.9))])
    assert not re.search(r'src=|url\(|@import|href="[^#]|https?:', page)


DRIVER = """
const seen = [];
function note() {
  const first = document.querySelector("#all i");
  const rows = [...document.querySelectorAll("#all li")].filter((row) => row.offsetHeight);
  seen.push([document.getElementById("range").value, first && first.textContent, rows.length]);
}
function set(id, value) {
  document.getElementById(id).value = value;
  document.getElementById(id).dispatchEvent(new Event("input"));
  note();
}
note();
document.getElementById("next").click();
note();
set("order", "confidence");
set("show", "0");
set("show", "mixed");
set("search", "NOISY");
set("search", "absent");
document.title = JSON.stringify(seen);
"""


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_browser_controls(make_explanation, tmp_path):
    explanations = [make_explanation(("fine", 0.9))] * 67 + [
        make_explanation(("fine, ", 0.9), ("noisy", 0.1)),
        make_explanation(("fine, ", 0.9), ("rude", 0.1), label="bad", confidence=0.5),
        Explanation("", "blank"),
    ]
    digest = base64.b64encode(hashlib.sha256(DRIVER.encode()).digest()).decode()
    page = render_test_page(explanations).replace("script-src", f"script-src 'sha256-{digest}'")
    file = tmp_path / "report.html"
    file.write_text(page.replace("</body>", f"<script>{DRIVER}</script></body>"), "utf-8")
    switches = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    switches += " disable-component-update disable-sync dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        switches += " no-sandbox"
    command = [CHROMIUM, *(f"--{name}" for name in switches.split()), f"--user-data-dir={tmp_path}"]
    result = subprocess.run([*command, file.as_uri()], capture_output=True, timeout=120, check=True)
    assert json.loads(re.search("<title>(.*)</title>", result.stdout.decode())[1]) == [
        ["1–50 of 70", "1", 50],
        ["51–70 of 70", "51", 20],
        ["1–50 of 70", "69", 50],
        ["1–1 of 1", "69", 1],
        ["1–2 of 2", "69", 2],
        ["1–1 of 1", "68", 1],
        ["No review matches.", None, 0],
    ]
