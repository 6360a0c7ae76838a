import json
import pathlib

import pytest

import rhotl
from rhotl.cli.main import main

REVIEWS = {
    "zh": ("物流", "物流太慢了，等了十天才到。", "价格很实惠，非常满意。"),
    "en": ("delivery", "The delivery was terribly slow.", "Great price, I am very happy."),
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_reviews(language):
    """Shop B has 30 complaints in 40 reviews, and shop A has 2."""
    _, complaint, praise = REVIEWS[language]
    rows = [("A", complaint)] * 2 + [("A", praise)] * 38
    rows += [("B", complaint)] * 30 + [("B", praise)] * 10
    lines = [f"{shop}\t{text}" for shop, text in [("shop", "review"), *rows]]
    pathlib.Path("in.tsv").write_text("\n".join(lines), "utf-8")


def read_json(name):
    return json.loads(pathlib.Path(name).read_bytes())


@pytest.mark.parametrize("language", REVIEWS)
def test_shipped_models_find_complaint(language, capsys):
    write_reviews(language)
    assert main(["analyze", "--input=in.tsv", "--output=a.json", "--output=a.html"]) == 0
    topic, complaint, _ = REVIEWS[language]
    document = read_json("a.json")
    counts = {each["topic"]: each["review_count"] for each in document["complaints"]}
    assert counts[topic] == 32
    assert {each["group"] for each in document["differences"] if each["topic"] == topic} == {"B"}
    assert f'<html lang="{language}' in pathlib.Path("a.html").read_text("utf-8")
    assert complaint[:5] in capsys.readouterr().out


def test_saved_topics_reproduce_analysis():
    write_reviews("en")
    assert main(["analyze", "--input=in.tsv", "--output=a.json", "--save_topics=topics.txt"]) == 0
    assert main(["analyze", "--input=in.tsv", "--output=b.json", "--topics=topics.txt"]) == 0
    assert read_json("a.json") == read_json("b.json")


def test_own_topics_and_model(model):
    analysis = rhotl.analyze(["电池太差了。", "屏幕很好。"], model=model, topics={"续航": ["电池"]})
    assert [(each.topic, each.review_count) for each in analysis.complaints] == [("续航", 1)]
    assert analysis.praise == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["in.tsv"], "--input=FILE"), (["--input=in.tsv", "--model_dir=nowhere"], "nowhere")],
)
def test_bad_arguments(capsys, arguments, message):
    write_reviews("en")
    assert main(["analyze", *arguments]) == 1
    assert message in capsys.readouterr().err
