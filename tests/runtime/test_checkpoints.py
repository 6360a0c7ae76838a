import logging

import numpy as np
import pytest

from rhotl.errors import RhotlError, TrainingInterrupted
from rhotl.runtime.checkpoints import Checkpointer
from rhotl.runtime.context import lock_output_directory
from rhotl.runtime.devices import make_data_mesh, replicate_tree

USER_FILES = ["step_notes.txt", "step_1/notes.txt", "step_2", "step_99/state/a.txt", "step_99/b"]


def make_state(value):
    return replicate_tree({"weights": np.full(3, value, np.float32)}, make_data_mesh())


def save_steps(output, steps, overwrite=False):
    with lock_output_directory(output, resume=False, overwrite=overwrite) as directory:
        checkpoints = Checkpointer(directory, {})
        assert checkpoints.get_latest_step() == 0
        for step in steps:
            checkpoints.save(step, make_state(step), {})


def restore_value(output):
    with lock_output_directory(output, resume=True, overwrite=False) as directory:
        state, _ = Checkpointer(directory, {}).restore(make_state(0))
    return float(state["weights"][0])


@pytest.mark.parametrize(
    ("error", "file_name", "is_kept"),
    [
        (RhotlError, ".lock", False),
        (RhotlError, f"checkpoints/pretrained_vectors_{'0' * 64}/embeddings.json", False),
        (RhotlError, "checkpoints/step_1/state", True),
        (RhotlError, "events/scalars", True),
        (TrainingInterrupted, ".lock", True),
    ],
)
def test_failed_run_keeps_only_a_used_directory(error, file_name, is_kept, tmp_path):
    path = tmp_path / "run" / file_name
    with pytest.raises(error), lock_output_directory(tmp_path / "run", False, False):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        raise error
    assert (tmp_path / "run").exists() == is_kept


def test_failed_run_keeps_an_existing_directory(tmp_path):
    with pytest.raises(RhotlError), lock_output_directory(tmp_path, False, False):
        raise RhotlError
    assert tmp_path.exists()


def test_user_files_are_kept(tmp_path):
    paths = [tmp_path / "checkpoints" / name for name in USER_FILES]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("notes")
    save_steps(tmp_path, [5])
    save_steps(tmp_path, [1, 2], overwrite=True)  # Both names are taken.
    assert restore_value(tmp_path) == 2
    assert [path.read_text() for path in paths] == ["notes"] * len(paths)


def test_user_file_inside_checkpoint_survives(tmp_path):
    save_steps(tmp_path, [5])
    (tmp_path / "checkpoints/step_5/notes.txt").touch()
    assert restore_value(tmp_path) == 5
    save_steps(tmp_path, [], overwrite=True)
    assert [path.name for path in (tmp_path / "checkpoints/step_5").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["run", "run[1]"])
def test_overwrite_replaces_checkpoints(tmp_path, name):
    save_steps(tmp_path / name, [7])
    save_steps(tmp_path / name, [3, 4], overwrite=True)
    assert [path.name for path in (tmp_path / name / "checkpoints").iterdir()] == ["step_4"]
    assert restore_value(tmp_path / name) == 4


def test_uncommitted_checkpoint_is_deleted(tmp_path):
    save_steps(tmp_path, [3])
    uncommitted = tmp_path / "checkpoints/step_4.orbax-checkpoint-tmp"
    (uncommitted / "state.orbax-checkpoint-tmp").mkdir(parents=True)
    assert restore_value(tmp_path) == 3
    assert not uncommitted.exists()


def test_checkpoints_add_no_root_logging_handler(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        save_steps(tmp_path, [1])
        assert restore_value(tmp_path) == 1
        assert logging.root.handlers == []
