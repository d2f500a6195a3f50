from dataclasses import dataclass

import numpy as np
import pytest

from libsigio.errors import InputError
from libsigio.storage.bundle import write_bundle
from libsigio.storage.checkpoints import Checkpoint, read_checkpoint, write_checkpoint
from libsigio.storage.journal import finished_lines
from libsigio.version import VERSION

JOB = {"seed": "1"}


@dataclass(frozen=True)
class Saved(Checkpoint):
    values: np.ndarray


def test_the_same_release_resumes(tmp_path):
    write_checkpoint(tmp_path / "saved", "test/1", Saved(JOB, np.arange(3.0)))
    assert read_checkpoint(tmp_path / "saved", "test/1", Saved, JOB).values.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("stamp", "name"), [({"release": "9.0.0"}, "sigmelt 9.0.0"), ({}, "before 0.5.0")])
def test_saved_state_of_another_release_is_refused_by_name_whatever_its_fields(tmp_path, stamp, name):
    write_bundle(tmp_path / "saved", "test/1", {"identity": JOB | stamp, "other": 1})
    with pytest.raises(InputError, match=f"{name} wrote this checkpoint"):
        read_checkpoint(tmp_path / "saved", "test/1", Saved, JOB)


@pytest.mark.parametrize(("stamp", "name"), [('"release":"9.0.0",', "sigmelt 9.0.0"), ("", "before 0.5.0")])
def test_a_journal_of_another_release_is_refused_by_name_and_kept(tmp_path, stamp, name):
    path = tmp_path / "journal"
    assert finished_lines(path, "tool", JOB, "of another kind") == []
    path.write_text(text := path.read_text() + "[1]\n")
    assert finished_lines(path, "tool", JOB, "of another kind") == [b"[1]\n"]
    path.write_text(text := text.replace(f'"release":"{VERSION}",', stamp))
    with pytest.raises(InputError, match=f"{name} wrote this checkpoint"):
        finished_lines(path, "tool", JOB, "of another kind")
    assert path.read_text() == text
