from rhotl.utils.iteration import enumerate_occurrences, factorize_items, iter_chunks


def test_chunk_size_includes_overhead():
    texts = iter(["ab", "c", "defghi", "", "", "", "", "", "j"])
    assert list(iter_chunks(texts, 5)) == [["ab", "c"], ["defghi"], [""] * 5, ["j"]]


def test_empty_input_has_no_chunks():
    assert list(iter_chunks([], 5)) == []


def test_factorize_keeps_first_occurrence_order():
    ids, distinct = factorize_items(iter("baba"))
    assert (ids.tolist(), distinct) == ([0, 1, 0, 1], ["b", "a"])


def test_enumerate_occurrences():
    assert list(enumerate_occurrences("aba")) == [("a", 1), ("b", 1), ("a", 2)]
