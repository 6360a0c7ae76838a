import numpy as np

import rhotl
from rhotl.pretraining.refinement import make_contrasts, replace_nouns
from rhotl.pretraining.student import propagate_text_targets


def test_contrast_label_is_that_of_the_second_clause():
    texts = ["the food was wonderful", "the service was terrible"]
    contrasts = make_contrasts(rhotl.load_pretrained("en"), texts, np.random.default_rng(0))
    expected = [2 * text.endswith("wonderful") for text in contrasts.texts]
    assert contrasts.classes.tolist() == expected
    assert set(expected) == {0, 2}


def test_noun_replacement_changes_only_selected_nouns():
    texts = ["the door is on the table"] * 100 + ["the window is in the kitchen"] * 100
    _, encoded = rhotl.load_pretrained("en").featurizer.featurize_texts(texts)
    replaced = replace_nouns(encoded, np.arange(200) < 100, np.random.default_rng(0))
    rows, columns = (replaced.tokens.ids != encoded.tokens.ids).reshape(200, 6).nonzero()
    assert rows.max() < 100
    assert set(columns.tolist()) == {1, 5}


def test_one_polarity_gives_no_contrasts():
    model, rng = rhotl.load_pretrained("en"), np.random.default_rng(0)
    assert len(make_contrasts(model, ["the food was wonderful"], rng)) == 0


def test_text_targets_replace_selected_clauses():
    offsets, mask = np.array([0, 1, 3, 5]), np.array([False, False, True])
    targets = propagate_text_targets(np.eye(3), np.zeros((5, 3)), offsets, mask)
    assert targets.clauses.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 0, 1]]
