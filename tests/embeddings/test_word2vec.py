import dataclasses
import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

from rhotl import load_embeddings
from rhotl.embeddings.word2vec import read_vectors
from rhotl.errors import RhotlError

ROWS = "好 1 -2.5\nfilm 3e-1 4\n"


def test_directory_round_trip(trained, assert_same, tmp_path):
    trained.save(tmp_path)
    assert_same(load_embeddings(tmp_path), trained)
    subset = load_embeddings(tmp_path, wanted={"rare", "bank", "absent"})
    assert subset.words == ["bank", "rare"]
    np.testing.assert_array_equal(
        subset.centres, trained.centres[trained.encode_tokens(subset.words)]
    )
    with pytest.raises(RhotlError, match="already exists"):
        trained.save(tmp_path)
    dataclasses.replace(trained, sense_vectors=None, sense_rule=None).save(tmp_path, overwrite=True)
    assert not (tmp_path / "senses.txt").exists()


def test_lone_surrogate_is_saved(trained, tmp_path):
    words = ["a\ud83d", *trained.words[1:]]
    dataclasses.replace(trained, words=words).save(tmp_path)
    assert load_embeddings(tmp_path).words == words
    assert load_embeddings(tmp_path / "vectors.txt").words == ["a\\ud83d", *words[1:]]


def test_gensim_interoperability(trained, tmp_path):
    load = pytest.importorskip("gensim.models").KeyedVectors.load_word2vec_format
    trained.save(tmp_path)
    keyed_vectors, senses = load(tmp_path / "vectors.txt"), load(tmp_path / "senses.txt")
    np.testing.assert_allclose(senses["bank#1"], trained.sense_vectors[0, 1], rtol=1e-6)
    words, cosines = zip(*keyed_vectors.most_similar("bank"), strict=True)
    assert trained.nearest("bank") == list(zip(words, map(pytest.approx, cosines), strict=True))
    for name, options in {
        "binary": {"binary": True},
        "v.bin.gz": {"binary": True},
        "v.vec": {},
        "glove.txt": {"write_header": False},
    }.items():
        keyed_vectors.save_word2vec_format(str(tmp_path / name), **options)
        loaded = load_embeddings(tmp_path / name)
        assert loaded.words == trained.words
        np.testing.assert_allclose(loaded.vectors, trained.vectors, rtol=1e-6)
        assert load_embeddings(tmp_path / name, wanted={"rare"}).words == ["rare"]


@pytest.mark.parametrize(
    "content",
    [
        ROWS.encode(),
        ("\n2 2\n" + ROWS + "\n").replace("\n", " \r\n").encode("utf-8-sig"),
        ("2 2\n" + ROWS).encode("utf-16"),
        ROWS.replace(" ", "\t").encode(),
        (ROWS + "film 9 9").encode(),
        gzip.compress(ROWS.encode()),
        b"2 2\n%s %s\nfilm %s\n"
        % ("好".encode(), np.float32([1, -2.5]).tobytes(), np.float32([0.3, 4]).tobytes()),
    ],
    ids=["glove", "windows", "utf-16", "tabs", "repeat", "gzip", "binary with line feeds"],
)
def test_format_variants(content, tmp_path):
    (tmp_path / "v").write_bytes(content)
    actual = load_embeddings(tmp_path / "v")
    assert actual.words == ["好", "film"]
    np.testing.assert_allclose(actual.vectors, [[1, -2.5], [0.3, 4]])


@pytest.mark.parametrize("preceding_count", [0, 2000])
def test_truncated_character_affects_only_its_word(preceding_count, tmp_path, caplog):
    words = [f"词{index}" for index in range(preceding_count)]
    preceding = "".join(f"{word} 0 1\n" for word in words).encode()
    (tmp_path / "v").write_bytes(preceding + "酒店".encode()[:-2] + b" 5 6\n" + ROWS.encode())
    actual = load_embeddings(tmp_path / "v")
    assert actual.words == [*words, "酒\ufffd", "好", "film"]
    np.testing.assert_allclose(actual.vectors[-2:], [[1, -2.5], [0.3, 4]])
    assert "undecodable" in caplog.text


def test_gbk_encoding(tmp_path):
    words = ["酒店", "房间", "服务", "早餐", "位置", "非常", "干净", "满意", "我们", "不错"]
    (tmp_path / "v").write_bytes("".join(f"{word} 1 2\n" for word in words).encode("gbk"))
    assert read_vectors(tmp_path / "v")[0] == words
    with pytest.raises(RhotlError, match="undecodable"):
        read_vectors(tmp_path / "v", encoding="utf-8")


def test_words_with_whitespace(tmp_path):
    (tmp_path / "v").write_bytes("a 1 2\n. . . 3 4\n\u3000 5 6\n".encode())
    assert load_embeddings(tmp_path / "v").words == ["a", ". . .", "\u3000"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "does not start with a word"),
        (b"just some prose\n", "line 1: expected a word and 2 numbers"),
        (b"a 1 2\nb 1\n", "line 2.*it has 1"),
        (b"a 1 2\nb 1 2 3\n", "line 2.*it has 3"),
        (b"a 1 nan\n", "'a' is not finite"),
        (b"3 2\na 1 2\n", "has 1 vectors.*declares 3"),
        (b"1 2\na \0\0\0\0\0", "ends inside"),
        pytest.param(gzip.compress(ROWS.encode())[:-9], "damaged", id="truncated gzip"),
        (b"PK\x03\x04", "unpack"),
    ],
)
def test_invalid_files(content, message, tmp_path):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(RhotlError, match=message):
        load_embeddings(tmp_path / "v")


def test_invalid_directories(trained, tmp_path):
    with pytest.raises(RhotlError, match=r"has no embeddings\.json"):
        load_embeddings(tmp_path)
    trained.save(tmp_path)
    (tmp_path / "embeddings.safetensors").write_bytes(b"cut short")
    with pytest.raises(RhotlError, match="damaged"):
        load_embeddings(tmp_path)
    (tmp_path / "embeddings.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(RhotlError, match="upgrade rhotl"):
        load_embeddings(tmp_path)


def test_model_module_does_not_import_jax():
    check = "import sys, rhotl.embeddings.model; assert not {'jax', 'orbax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
