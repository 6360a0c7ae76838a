import os

import pytest
from etils import epath

from rhotl.errors import RhotlError
from rhotl.utils.filesystem import (
    check_not_input,
    get_committed_path,
    to_path,
    write_atomically,
    write_files_atomically,
)


def write_files(directory, text, overwrite=True):
    with write_files_atomically(directory, overwrite) as temporary_path:
        for name in "abc":
            (temporary_path / name).write_text(text)


def read_files(directory):
    return [get_committed_path(directory, name).read_text() for name in "abc"]


def test_failed_write_rolls_back(tmp_path):
    (tmp_path / "a").write_text("old")
    with (
        pytest.raises(OSError, match="full"),
        write_atomically(tmp_path / "a", overwrite=True) as temporary_path,
    ):
        temporary_path.write_text("half")
        raise OSError("full")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.parametrize("move_count", range(3))
def test_commit_survives_crash(tmp_path, monkeypatch, move_count):
    write_files(tmp_path, "old")
    path_type = type(epath.Path(tmp_path))
    replace, remaining_moves = path_type.replace, iter(range(move_count))

    def replace_or_crash(path, target):
        if next(remaining_moves, None) is None:
            raise SystemExit
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(path_type, "replace", replace_or_crash)
        write_files(tmp_path, "new")
    assert read_files(tmp_path) == ["new"] * 3
    write_files(tmp_path, "newer")
    assert read_files(tmp_path) == ["newer"] * 3


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444], ids=oct)
def test_overwrite_keeps_mode(tmp_path, mode):
    write_files(tmp_path, "old")
    for name in "ab":
        (tmp_path / name).chmod(mode)
    write_files(tmp_path, "new")
    with write_atomically(tmp_path / "b", overwrite=True) as temporary_path:
        temporary_path.write_text("newer")
        assert os.stat(temporary_path).st_mode & 0o077 == 0
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in "ab"] == [mode, mode]


def test_url_raises():
    with pytest.raises(RhotlError, match="is a URL"):
        to_path("https://127.0.0.1/reviews.csv")


def test_existing_files_require_overwrite(tmp_path):
    write_files(tmp_path, "old", overwrite=False)
    with pytest.raises(RhotlError, match="--overwrite"):
        write_files(tmp_path, "new", overwrite=False)
    assert read_files(tmp_path) == ["old"] * 3


def test_overwrite_keeps_unrelated_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write_files(tmp_path, "old")
    write_files(tmp_path, "new")
    contents = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert contents == {"a": "new", "b": "new", "c": "new", "notes": "mine"}


def test_standard_streams_are_not_one_file():
    check_not_input("-", ["-"])
