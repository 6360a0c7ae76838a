"""Every study, with the values that the papers publish."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from rhotl.config import DOMAINS
from rhotl.datasets.dataset import Dataset
from rhotl.lexicon.lists import Cue, load_builtin_lexicon
from rhotl.reproduction.study import (
    Claim,
    DatasetStatistics,
    StatisticRow,
    Study,
    StudyColumn,
    StudyRow,
)

FIXED_SPLIT_COLUMNS = [StudyColumn(name.title(), name) for name in DOMAINS]
CROSS_VALIDATION_COLUMNS = [StudyColumn(name.title(), name, folds=10) for name in DOMAINS]
_UNITS = {"C": "char", "W": "word"}
_LOSS_WEIGHTS = (0.001, 0.01, 0.1, 1.0, 10.0)
_SEARCH_SPACE: dict[str, Sequence[Any]] = {
    "clause_weight": _LOSS_WEIGHTS,
    "flip_weight": _LOSS_WEIGHTS,
    "repeats": range(1, 16, 2),
    "embedding_size": range(100, 301, 50),
}
_NO_CUES = dict.fromkeys(("key_words", "parts_of_speech", "conjunctions", "flipping"), False)
_LAYER_SEARCH_SPACE = {"layers": (1, 2)}
# In English, the best epoch with fine-tuned embeddings is about the second.
_TUNED_EMBEDDING_SETTINGS = {"patience": 1}
_FOLDS_NOTE = "The folds are over a corpus's training and test texts together."
_FIGURE_NOTE = f"The figure's values are not quoted, so only directions are compared. {_FOLDS_NOTE}"

PublishedValues = Sequence[float]


def _make_unit_rows(
    label: str,
    settings: dict[str, Any],
    char: PublishedValues = (),
    word: PublishedValues = (),
    **row_fields: Any,
) -> list[StudyRow]:
    """Returns a character row and a word row; C or W replaces `{}` in the label."""
    return [
        StudyRow(label.format(letter), {**settings, "unit": unit}, published, **row_fields)
        for (letter, unit), published in zip(_UNITS.items(), (char, word), strict=True)
    ]


def _make_claims(
    better: Sequence[StudyRow], *others: Sequence[StudyRow], level: float | None = None
) -> list[Claim]:
    """Compares characters with characters, and words with words."""
    return [Claim(*pair, level) for worse in others for pair in zip(better, worse, strict=True)]


def _make_full_model_rows(
    suffix: str, char: PublishedValues = (), word: PublishedValues = (), **settings: Any
) -> list[StudyRow]:
    return _make_unit_rows(f"ρTl-LSTM-{{}}{suffix}", settings, char, word)


def _make_baseline_row(
    label: str, model: str, published: PublishedValues = (), clauses: bool = False
) -> StudyRow:
    return StudyRow(label, {"model": model, "use_clauses": clauses}, published, single_seed=True)


def _count_class(split: str, classes: Sequence[int], dataset: Dataset) -> int:
    examples = dataset.clauses if split == "clauses" else dataset.train + dataset.test
    return sum(class_index in classes for class_index in examples.classes.tolist())


def _count_cue(cue: Cue, dataset: Dataset) -> int:
    return list(load_builtin_lexicon("zh", dataset.domains).cues.values()).count(cue)


def _make_table1() -> DatasetStatistics:
    classes = {"positive": [2], "neutral": [1], "negative": [0], "total": [0, 1, 2]}
    published = {
        "texts": [(1567, 1586, 1400), (576, 401, 589), (1957, 1838, 1494), (4100, 3825, 3483)],
        "clauses": [
            (3490, 3987, 2788),
            (5168, 2123, 2375),
            (2633, 5154, 2955),
            (11291, 11264, 8118),
        ],
    }
    rows = [
        StatisticRow(
            f"{split.title()}, {name}",
            functools.partial(_count_class, split, class_indices),
            counts,
        )
        for split in published
        for (name, class_indices), counts in zip(classes.items(), published[split], strict=True)
    ]
    return DatasetStatistics("Table 1: the three corpora", FIXED_SPLIT_COLUMNS, rows)


def _make_table2() -> DatasetStatistics:
    published = {
        Cue.POSITIVE: (366, 254, 358),
        Cue.NEGATIVE: (327, 194, 382),
        Cue.NEGATION: (61, 61, 61),
        Cue.INTERROGATIVE: (48, 48, 48),
        Cue.SUPPOSITIVE: (18, 18, 18),
    }
    rows = [
        StatisticRow(cue.name.title(), functools.partial(_count_cue, cue), published[cue])
        for cue in published
    ]
    note = "Ours are rhotl's general and domain lists, before any induced words."
    return DatasetStatistics("Table 2: key words", FIXED_SPLIT_COLUMNS, rows, note)


_BAG_OF_WORDS_ROWS = [
    _make_baseline_row("BOW+LR", "bow_logistic", (0.713, 0.678, 0.702)),
    _make_baseline_row("BOW+SVM", "bow_svm", (0.746, 0.735, 0.718)),
    _make_baseline_row("BOW+NB", "bow_bayes", (0.698, 0.712, 0.687)),
    _make_baseline_row("BOW+RF", "bow_forest", (0.733, 0.756, 0.743)),
]
_RULE = _make_baseline_row("Lex-rule", "lexicon_rule", (0.556, 0.539, 0.684))
_BASELINES = [
    _RULE,
    *_BAG_OF_WORDS_ROWS,
    _make_baseline_row("BOW+ridge", "bow_ridge"),
    _make_baseline_row("Character n-gram SVM", "svm"),
]
_NGRAMS_WITH_CLAUSES = _make_baseline_row("Character n-gram SVM (R+C)", "svm", clauses=True)


def _make_table3() -> Study:
    def make_text_only_rows(
        label: str, model: str, *published: PublishedValues, **row_fields: Any
    ) -> list[StudyRow]:
        return _make_unit_rows(
            label, {"model": model, "use_clauses": False}, *published, **row_fields
        )

    cnn = make_text_only_rows("CNN-{}", "cnn", (0.723, 0.698, 0.727), (0.731, 0.729, 0.748))
    lex = make_text_only_rows("CNN-Lex-{}", "cnn_lex", (0.744, 0.734, 0.731), (0.758, 0.764, 0.755))
    lstm = make_text_only_rows(
        "Bi-LSTM-{}",
        "bilstm",
        (0.754, 0.753, 0.805),
        (0.746, 0.785, 0.809),
        search=_LAYER_SEARCH_SPACE,
    )
    claims = [
        *_make_claims(lstm, cnn, level=0.01),
        *(Claim(row, baseline, 0.01) for row in lstm for baseline in _BAG_OF_WORDS_ROWS),
        *_make_claims(lex, cnn, level=0.05),
    ]
    rows = [*cnn, *lex, *lstm, *_BASELINES]
    return Study("Table 3: existing methods, on texts alone", FIXED_SPLIT_COLUMNS, rows, claims)


def _make_flat_rows(
    cnn: Sequence[PublishedValues], lstm: Sequence[PublishedValues]
) -> list[list[StudyRow]]:
    return [
        _make_unit_rows("CNN-Lex-{} (R+C)", {"model": "cnn_lex"}, *cnn),
        _make_unit_rows("Bi-LSTM-{} (R+C)", {"model": "bilstm"}, *lstm, search=_LAYER_SEARCH_SPACE),
    ]


_PLAIN = _make_unit_rows("Tl-LSTM-{} (R+C)", _NO_CUES, (0.801, 0.813, 0.820), (0.770, 0.772, 0.820))
_PRESET = _make_full_model_rows("")
_NO_FLIPPING = _make_full_model_rows(" without flipping", flipping=False)
_TABLE5 = (0.817, 0.837, 0.837), (0.804, 0.821, 0.847)
_TABLE5_NO_FLIPPING = (0.816, 0.837, 0.826), (0.800, 0.810, 0.841)
_SEARCHED = _make_unit_rows("ρTl-LSTM-{}, searched", {}, *_TABLE5, search=_SEARCH_SPACE)


def _make_table4() -> Study:
    cnn, lstm = _make_flat_rows(
        [(0.755, 0.770, 0.749), (0.773, 0.776, 0.786)],
        [(0.781, 0.784, 0.817), (0.762, 0.789, 0.813)],
    )
    published_rows = [row for row in _make_table3().rows if row.published_values]
    best = StudyRow(
        "Best of the paper's Table 3 rows",
        published_values=(0.758, 0.785, 0.809),
        best_of=published_rows,
    )
    rows = [*_PLAIN, *cnn, *lstm, best, _NGRAMS_WITH_CLAUSES]
    claims = [*_make_claims(_PLAIN, lstm), *(Claim(_PLAIN[0], row) for row in (*cnn, best))]
    return Study("Table 4: the two-level LSTM without cues", FIXED_SPLIT_COLUMNS, rows, claims)


def _make_table5() -> Study:
    def as_preset(rows: Sequence[StudyRow], published: Sequence[PublishedValues]) -> list[StudyRow]:
        pairs = zip(rows, published, strict=True)
        return [
            dataclasses.replace(r, label=f"{r.label}, preset", published_values=p) for r, p in pairs
        ]

    preset = as_preset(_PRESET, _TABLE5)
    preset_unflipped = as_preset(_NO_FLIPPING, _TABLE5_NO_FLIPPING)
    unflipped = _make_unit_rows(
        "ρTl-LSTM-{} without flipping, searched",
        {},
        *_TABLE5_NO_FLIPPING,
        search=_SEARCH_SPACE,
        post_search_settings={"flipping": False},
    )
    claims = [
        *_make_claims(_SEARCHED, _PLAIN, unflipped, level=0.05),
        *_make_claims(preset, _PLAIN, preset_unflipped, level=0.05),
    ]
    rows = [*_SEARCHED, *unflipped, *preset, *preset_unflipped, *_PLAIN]
    note = "The searched rows without flipping take the settings picked with flipping."
    return Study("Table 5: the whole two-level LSTM", FIXED_SPLIT_COLUMNS, rows, claims, note)


def _make_table6() -> Study:
    published = (0.016, 0.024, 0.017), (0.034, 0.039, 0.027)
    rows = [
        StudyRow(
            f"{full_model.label} minus {plain.label}",
            published_values=values,
            difference=(full_model, plain),
        )
        for full_models in (_SEARCHED, _PRESET)
        for full_model, plain, values in zip(full_models, _PLAIN, published, strict=True)
    ]
    note = "For words on hotel the paper prints 0.039, and its Tables 4 and 5 differ by 0.049."
    return Study("Table 6: the gain from the cues", FIXED_SPLIT_COLUMNS, rows, note=note)


def _make_table7() -> Study:
    columns = [
        StudyColumn("MR", "mr", folds=10, embeddings_flag="embeddings"),
        StudyColumn("SST", "sst", embeddings_flag="embeddings"),
        StudyColumn("SST without phrases", "sst_sentences", embeddings_flag="embeddings"),
    ]
    full_model = StudyRow("ρTl-LSTM", _TUNED_EMBEDDING_SETTINGS, (0.851, 0.498, 0.498))
    flat = [
        StudyRow("CNN", {"model": "cnn", **_TUNED_EMBEDDING_SETTINGS}, (0.815, 0.469, 0.469)),
        StudyRow(
            "Bi-LSTM", {"model": "bilstm", **_TUNED_EMBEDDING_SETTINGS}, (0.793, 0.465, 0.465)
        ),
    ]
    rows = [
        full_model,
        *flat,
        StudyRow("Word n-gram SVM", {"model": "svm"}, single_seed=True),
        StudyRow("Tree-LSTM", published_values=(0.807, 0.481, 0.481)),
        StudyRow("NCSL", published_values=(0.829, 0.471, 0.471)),
        StudyRow("LR-Bi-LSTM", published_values=(0.821, 0.486, 0.486)),
    ]
    note = (
        "The paper takes all rows but its own from Qian et al. It names neither its vectors nor "
        "its split of MR, nor says whether it used SST's phrases: its one SST figure is in both "
        "columns."
    )
    return Study("Table 7: English", columns, rows, [Claim(full_model, row) for row in flat], note)


_TABLE8 = (0.812, 0.829, 0.831), (0.801, 0.815, 0.841)
_MAX_POOLING = (0.751, 0.755, 0.751), (0.766, 0.769, 0.763)


def _make_table8() -> Study:
    cnn, lstm = _make_flat_rows(_MAX_POOLING, [(0.768, 0.765, 0.801), (0.751, 0.778, 0.803)])
    full_model = _make_full_model_rows("", *_TABLE8)
    claims = _make_claims(full_model, cnn, lstm, level=0.01)
    note = f"{_FOLDS_NOTE} The paper's ρTl-LSTM rows have a searched n, as in its Table 9."
    return Study(
        "Table 8: ten folds", CROSS_VALIDATION_COLUMNS, [*full_model, *cnn, *lstm], claims, note
    )


def _make_table9() -> Study:
    one = _make_full_model_rows(", n=1", (0.790, 0.814, 0.809), (0.796, 0.798, 0.820), repeats=1)
    five = _make_full_model_rows(", n=5", (0.803, 0.821, 0.815), (0.802, 0.809, 0.829), repeats=5)
    ten = _make_full_model_rows(", n=10", (0.798, 0.815, 0.820), (0.800, 0.801, 0.820), repeats=10)
    searched = _make_unit_rows(
        "ρTl-LSTM-{}, n searched", {}, *_TABLE8, search={"repeats": _SEARCH_SPACE["repeats"]}
    )
    rows = [*one, *five, *ten, *searched]
    claims = [*_make_claims(five, one), *_make_claims(searched, one, ten)]
    return Study(
        "Table 9: n in ρ-hot encoding", CROSS_VALIDATION_COLUMNS, rows, claims, _FOLDS_NOTE
    )


def _make_table10() -> Study:
    batch_norm, dropout = {"batch_norm": True}, {"dropout": 0.5}
    regularized = [
        _make_full_model_rows("+BN", (0.800, 0.817, 0.830), (0.791, 0.804, 0.825), **batch_norm),
        _make_full_model_rows("+dropout", (0.796, 0.820, 0.819), (0.795, 0.801, 0.832), **dropout),
        _make_full_model_rows(
            "+BN+dropout", (0.793, 0.808, 0.823), (0.794, 0.809, 0.832), **batch_norm, **dropout
        ),
    ]
    full_model = _make_full_model_rows("", *_TABLE8)
    rows = [row for pair in (full_model, *regularized) for row in pair]
    note = f"{_FOLDS_NOTE} The paper gives no dropout rate; ours is {dropout['dropout']}."
    title = "Table 10: dropout and batch normalization"
    return Study(
        title, CROSS_VALIDATION_COLUMNS, rows, _make_claims(full_model, *regularized), note
    )


def _make_table11() -> Study:
    average = _make_unit_rows(
        "CNN-Lex-{} (R+C) with average",
        {"model": "cnn_lex", "pooling": "average"},
        (0.768, 0.767, 0.767),
        (0.779, 0.773, 0.778),
    )
    max_pooling = _make_unit_rows("CNN-Lex-{} (R+C) with max", {"model": "cnn_lex"}, *_MAX_POOLING)
    claims = _make_claims(average, max_pooling, level=0.01)
    return Study(
        "Table 11: pooling", CROSS_VALIDATION_COLUMNS, [*average, *max_pooling], claims, _FOLDS_NOTE
    )


def _make_figure8() -> Study:
    learned = _make_full_model_rows(", ρ learned", repeats=15)
    half, one = (
        _make_full_model_rows(f", ρ={rho}", repeats=15, rho=rho, learn_rho=False)
        for rho in (0.5, 1.0)
    )
    claims = [*_make_claims(learned, one), *_make_claims(half, one)]
    note = f"{_FIGURE_NOTE} The paper's ρ ends near 0.4."
    return Study(
        "Figure 8: ρ, with n=15", CROSS_VALIDATION_COLUMNS, [*learned, *half, *one], claims, note
    )


_NO_POLAR = _make_full_model_rows(" with no polar words", polar_share=0.0)
_HALF_POLAR = _make_full_model_rows(" with half the polar words", polar_share=0.5)
_NO_PARTS_OF_SPEECH = _make_full_model_rows(" without parts of speech", parts_of_speech=False)
_NO_CONJUNCTIONS = _make_full_model_rows(" without conjunctions", conjunctions=False)
_ONE_HOT = _make_full_model_rows(" with one-hot cues", rho=1.0, learn_rho=False, repeats=1)


def _make_ablation(
    title: str, columns: Sequence[StudyColumn], *ablated: list[StudyRow], note: str = ""
) -> Study:
    rows = [row for pair in (_PRESET, *ablated) for row in pair]
    return Study(title, columns, rows, _make_claims(_PRESET, *ablated), note)


def _make_search_study() -> Study:
    rows = [
        row
        for name, values in _SEARCH_SPACE.items()
        for value in values
        for row in _make_unit_rows(
            f"ρTl-LSTM-{{}}, {name}={value}", {name: value}, single_seed=True
        )
    ]
    preset = [dataclasses.replace(row, single_seed=True) for row in _PRESET]
    note = "Each setting is varied alone, from the preset. Table 5 combines the best values."
    return Study(
        "The search for Table 5",
        FIXED_SPLIT_COLUMNS,
        [*preset, *rows],
        note=note,
        reported_split="validation",
    )


def _make_sense_table() -> Study:
    rows, claims = [], []
    for name, settings, published in (
        ("Static", {"static": True, "averaged_epochs": 0.0}, (0.757, 0.7591)),
        ("Non-static", _TUNED_EMBEDDING_SETTINGS, (0.7809, 0.7832)),
    ):
        plain, senses, control = (
            StudyRow(
                f"{name} {label}",
                {"model": model, **settings},
                published_values,
                search={"l2": (1e-5, 1e-4, 1e-3)},
                embeddings_flag=embeddings_flag,
            )
            for label, model, embeddings_flag, published_values in (
                ("word2vec CNN", "cnn", "embeddings", published[:1]),
                ("sense CNN", "sense_cnn", "embeddings", published[1:]),
                ("one-sense control", "sense_cnn", "control_embeddings", ()),
            )
        )
        rows += [plain, senses, control]
        claims += [Claim(senses, plain), Claim(senses, control)]
    note = (
        "The control has one sense a word and the same extra training as the senses. The paper "
        "has no control, and does not give the values that it searched."
    )
    columns = [StudyColumn("MR", "mr", folds=10)]
    return Study("Cui et al., Table 3: sense vectors in a CNN", columns, rows, claims, note)


# In the order of `--table=all`: the fixed splits first, as they need the fewest runs.
STUDIES: dict[str, Study | DatasetStatistics] = {
    "table1": _make_table1(),
    "table2": _make_table2(),
    "baselines": Study(
        "The rows of Tables 3 and 4 that need no network",
        FIXED_SPLIT_COLUMNS,
        [*_BASELINES, _NGRAMS_WITH_CLAUSES],
    ),
    "preset": Study("The paper preset", FIXED_SPLIT_COLUMNS, _make_full_model_rows("", *_TABLE5)),
    "two_level": _make_ablation(
        "The preset, and what its cues add", FIXED_SPLIT_COLUMNS, _NO_FLIPPING, _PLAIN
    ),
    "table3": _make_table3(),
    "table4": _make_table4(),
    "ablations": _make_ablation(
        "Ablations on the published split",
        FIXED_SPLIT_COLUMNS,
        *(_NO_FLIPPING, _NO_PARTS_OF_SPEECH, _NO_CONJUNCTIONS, _NO_POLAR, _ONE_HOT),
    ),
    "search": _make_search_study(),
    "table5": _make_table5(),
    "table6": _make_table6(),
    "table7": _make_table7(),
    "senses": _make_sense_table(),
    "table8": _make_table8(),
    "table9": _make_table9(),
    "table10": _make_table10(),
    "table11": _make_table11(),
    "figure8": _make_figure8(),
    "figure9": _make_ablation(
        "Figure 9: polar words", CROSS_VALIDATION_COLUMNS, _HALF_POLAR, _NO_POLAR, note=_FIGURE_NOTE
    ),
    "figure10": _make_ablation(
        "Figure 10: parts of speech",
        CROSS_VALIDATION_COLUMNS,
        _NO_PARTS_OF_SPEECH,
        note=_FIGURE_NOTE,
    ),
    "figure11": _make_ablation(
        "Figure 11: conjunctions", CROSS_VALIDATION_COLUMNS, _NO_CONJUNCTIONS, note=_FIGURE_NOTE
    ),
}
