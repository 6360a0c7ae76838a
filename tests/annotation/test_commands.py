"""From raw texts to a model, by the commands of docs/labelling.md."""

import csv
import dataclasses
import pathlib

import numpy as np
import openpyxl
import pytest

import rhotl
from rhotl.cli.main import main
from rhotl.datasets.builtin import load_dataset
from rhotl.lexicon.readers import read_word_lists
from rhotl.text.normalization import get_deduplication_key

SAMPLE = load_dataset("sample")
SCORES = {
    get_deduplication_key(text): index / 2
    for split in (SAMPLE.clauses, SAMPLE.train, SAMPLE.test)
    for text, index in zip(split.texts, split.classes.tolist(), strict=True)
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    assert main(arguments) == 0


def write_csv(name, header, rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def write_texts(texts):
    write_csv("raw.csv", ["review"], zip(texts))


def read_column(file_name, name):
    with open(file_name, encoding="utf-8-sig", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]


def fill_labels(source, output, rows):
    """Labels the first `rows` rows, as an annotator would in a spreadsheet."""
    workbook = openpyxl.load_workbook(source)
    for text, label, *_ in workbook.active.iter_rows(min_row=2, max_row=rows + 1):
        label.value = SCORES[get_deduplication_key(text.value)]
    workbook.save(output)


def test_stage_1_sorts_by_frequency():
    write_texts(["房间很干净，很吵！", "房間很乾淨。123，！！", "", "很吵，房间很干净", "=贵"])
    run_command("clauses", "--input=raw.csv", "--output=all.csv")
    assert read_column("all.csv", "clause") == ["房间很干净，", "很吵！", "'=贵"]
    assert read_column("all.csv", "count") == ["3", "2", "1"]


def test_exclude_skips_annotated_clauses():
    write_texts(["房间很干净，很吵！", "房間很乾淨。", "很吵，房间很干净", "=贵"])
    run_command("clauses", "--input=raw.csv", "--output=first.xlsx", "--rows=1")
    run_command("clauses", "--input=raw.csv", "--output=second.csv", "--exclude=first.xlsx")
    assert read_column("second.csv", "clause") == ["很吵！", "'=贵"]


@pytest.mark.parametrize(
    ("mixed", "others"),
    [
        ("房间很干净，就是太吵。", ["房间很干净，服务很好。", "不干净，太吵。", "昨天到的"]),
        ("Great food, awful staff.", ["Great food, lovely staff.", "Not good, awful."]),
    ],
)
def test_stage_2_selects_mixed_texts(mixed, others, capsys):
    write_texts([others[0], mixed, *others, mixed])
    run_command("clauses", "--input=raw.csv", "--output=mixed.csv", "--stage=2")
    assert read_column("mixed.csv", "text") == [mixed]
    flags = ["clauses", "--input=raw.csv", "--output=rest.csv", "--stage=2", "--exclude=mixed.csv"]
    assert main(flags) == 1
    assert "--nomixed" in capsys.readouterr().err
    run_command(*flags, "--nomixed")
    assert sorted(read_column("rest.csv", "text")) == sorted(others)


def test_model_sorts_by_confidence(model, model_dir):
    write_texts(["Это ужасно", "非常满意，太失望了。", "非常满意，强烈推荐。", "一般般"])
    run_command("clauses", "--input=raw.csv", "--output=1.csv", f"--model_dir={model_dir}")
    *clauses, unknown_clause = read_column("1.csv", "clause")
    confidences = model.predict_proba(clauses).max(axis=1)
    assert (len(clauses), unknown_clause) == (4, "Это ужасно")
    assert (np.diff(confidences) > -1e-5).all()
    run_command(
        "clauses", "--input=raw.csv", "--output=2.csv", f"--model_dir={model_dir}", "--stage=2"
    )
    assert read_column("2.csv", "text") == ["非常满意，太失望了。"]


def test_training_accepts_partial_annotation(capsys):
    write_texts(SAMPLE.train.texts)
    run_command("clauses", "--input=raw.csv", "--output=clauses.xlsx")
    run_command("clauses", "--input=raw.csv", "--output=texts.xlsx", "--stage=2")
    assert openpyxl.load_workbook("clauses.xlsx").active.max_row == 1 + 500
    fill_labels("clauses.xlsx", "clauses.xlsx", 200)
    fill_labels("texts.xlsx", "ann.xlsx", 30)
    fill_labels("texts.xlsx", "bo.xlsx", 20)
    run_command("votes", "--input=ann.xlsx", "--input=bo.xlsx", "--output=merged.xlsx")
    run_command(
        "train", "--data=merged.xlsx", "--clauses=clauses.xlsx", "--output=model", "--model=svm"
    )
    log = capsys.readouterr().err
    assert "Training texts: 30 " in log and "Clauses: 200 " in log
    assert rhotl.load("model").labels == ("negative", "neutral", "positive")


def test_fine_tuning_on_corrected_predictions(model, model_dir, capsys):
    """The user has two classes, 0 and 1, and two words that the model has never seen."""
    nouns = ["苹果", "橙子", "衣服", "裤子", "房间", "手机", "包装", "早餐", "屏幕", "景色"]
    new_words = {"齁": 0, "糯": 1}
    assert not new_words.keys() & set(model.vocabulary.tokens)
    pairs = [(f"{noun}{adverb}{word}", label) for word, label in new_words.items()
             for noun in nouns for adverb in "很真太"]  # fmt: skip
    write_texts([text for text, _ in pairs] + ["这一行没有人看"])
    run_command("predict", f"--model_dir={model_dir}", "--input=raw.csv", "--output=predicted.xlsx")
    workbook = openpyxl.load_workbook("predicted.xlsx")
    index = workbook.active.max_column + 1
    for row, label in enumerate(["label", *(label for _, label in pairs)], 1):
        workbook.active.cell(row, index, label)
    workbook.save("predicted.xlsx")
    flags = ["--epochs=12", "--patience=0", "--learning_rate=0.01"]
    run_command(
        "train", "--data=predicted.xlsx", f"--init_from={model_dir}", "--output=tuned", *flags
    )
    assert "Training texts: 60 (0: 30, 1: 30)" in capsys.readouterr().err
    tuned = rhotl.load("tuned")
    assert tuned.labels == (0, 1)
    assert tuned.vocabulary.tokens[: len(model.vocabulary.tokens)] == model.vocabulary.tokens
    assert tuned.predict(["东西很齁", "东西很糯"]) == [0, 1]


def test_induced_lexicon_round_trip(capsys):
    rows = [
        (f"房间 {word} {n}", label) for n in range(20) for word, label in (("糯", "a"), ("齁", "b"))
    ]
    write_csv("data.csv", ["text", "label"], rows)
    assert main(["lexicon", "--data=data.csv"]) == 1
    assert "--label_order" in capsys.readouterr().err
    for name in ("words.csv", "negative.tsv"):
        run_command("lexicon", "--data=data.csv", "--label_order=b,a", f"--output={name}")
        assert read_word_lists([name]) == {"糯": "positive", "齁": "negative"}
    # Log odds ratio 2·ln(20.5 / 0.5), over the root of 2·(1 / 20.5 + 1 / 0.5).
    assert read_column("words.csv", "z_score") == ["3.67", "-3.67"]
    assert main(["lexicon", "--data=data.csv", "--label_order=b,a", "--output=words.xlsx"]) == 1
    assert not pathlib.Path("words.xlsx").exists()


def test_audit_sorts_by_flip_probability(model, model_dir):
    texts = ["不干净，不便宜。", "很干净，太失望了", "干净又便宜，失望", "便宜，真失望，不错"]
    write_texts(texts)
    run_command("lexicon", f"--model_dir={model_dir}", "--data=raw.csv", "--output=audit.csv")
    words = [
        word
        for explanation in model.explain_all(texts)
        for clause in explanation.clauses
        for word in clause.words
    ]
    expected = {"干净": "positive", "便宜": "positive", "失望": "negative"}
    means = {
        entry: np.mean([word.flip_probability for word in words if word.text == entry])
        for entry in expected
    }
    assert read_column("audit.csv", "word") == sorted(means, key=means.get, reverse=True)
    assert read_word_lists(["audit.csv"]) == expected


def test_audit_requires_flipping(model, capsys):
    write_texts(["不干净，不便宜。"])
    config = dataclasses.replace(model.config, flipping=False)
    params = {name: value for name, value in model.variables["params"].items() if name != "flip"}
    variables = {**model.variables, "params": params}
    dataclasses.replace(model, config=config, variables=variables).save("no_flipping")
    assert main(["lexicon", "--model_dir=no_flipping", "--data=raw.csv"]) == 1
    assert "does not flip" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        ["clauses", "--input=a.csv"],
        ["clauses", "--input=b.csv", "--exclude=a.csv"],
        ["lexicon", "--data=a.csv"],
        ["votes", "a.csv", "b.csv"],
    ],
)
def test_output_may_not_replace_input(arguments, capsys):
    write_csv("a.csv", ["text", "label"], [["房间很干净", 1], ["很吵", 0]])
    write_csv("b.csv", ["text", "label"], [["房间很干净", 1], ["太贵了", 0]])
    expected = pathlib.Path("a.csv").read_bytes()
    assert main([*arguments, "--output=a.csv", "--overwrite"]) == 1
    assert "also an input" in capsys.readouterr().err
    assert pathlib.Path("a.csv").read_bytes() == expected
