from rhotl.cli.flags import define_flags
from rhotl.cli.train import FLAGS


def test_help_marks_repeatable_flags():
    registry = define_flags(FLAGS)
    assert registry["test_data"].help == "Labelled table to score the model on. Repeatable."
    assert registry["clauses"].help == "Table of labelled clauses."
