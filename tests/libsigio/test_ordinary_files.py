"""Frames, labels and bundles as users' programs, editors and accidents leave them."""

import bz2
import errno
import fcntl
import gzip
import lzma
import os
import re
import threading

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from libsigio.errors import InputError
from libsigio.labelled import Labelled, Unusable, format_labelled, read_labelled
from libsigio.storage import files
from libsigio.storage.bundle import read_bundle, write_bundle

FRAME = """2
Lattice="3.0 0 0 0 3.0 0 0 0 3.0" Properties=species:S:1:pos:R:3:forces:R:3 energy=-2.5e+00 pbc="T T T"
Fe 0.0 0.0 0.0 1.0 2.0 3.000000e-02
Ni 1.5 1.5 1.5 1.0 2.0 4.000000e-02
"""


def frames_of(tmp_path, text):
    (tmp_path / "a.xyz").write_bytes(text.encode())
    return list(read_labelled(tmp_path / "a.xyz"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FRAME.replace("\n", "\r\n"),
        FRAME.replace("\n", "\r"),
        FRAME.upper(),
        FRAME.lower(),
        FRAME.replace("e-0", "D-0").replace("e+0", "d+0"),
        FRAME.replace(" ", "\t").replace("=", " = "),
        "# by hand\n\n" + FRAME.replace("2\nL", "2 # atoms\nL").replace("\nNi", " # iron\n \n# nickel\nNi"),
        FRAME.replace("energy", "note= energy"),
        FRAME.replace("pbc", "energy=-2.5e+00 pbc"),
    ],
    ids=["windows", "mac", "upper", "lower", "fortran", "tabs", "comments", "empty value", "repeat"],
)
def test_a_frame_reads_alike_however_it_is_typed_and_joined(tmp_path, text):
    first, second = frames_of(tmp_path, text + text.rstrip())
    for frame in (first, second):
        assert (frame.symbols, frame.energy_eV, frame.volume_A3) == (["Fe", "Ni"], -2.5, pytest.approx(27))
        assert frame.forces_eV_per_A.tolist() == [[1, 2, 0.03], [1, 2, 0.04]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("pbc", "energy=7 pbc", "energy is given twice"),
        ("forces:R:3", "pos:R:3", "each name once"),
        ("forces:R:3", "forces:R:-3", "name:type:count"),
        ("3.0 0 0 0", "3,0 0 0 0", "Lattice has 10 numbers"),
        ("-2.5e+00", "-2,5", "not a number"),
        ("3.0 0 0 0", "1e300 0 0 0", "over 1,000,000 Å"),
        ("3.0 0 0 0 3.0", '3.0 0 0 9e5 3.0 0 9e5 9e5 3.0" a="', "one plane"),
        ("3.0 0 0 0 3.0", "3e-9 0 0 0 3.0", "Å³ per atom"),
    ],
)
def test_a_doubtful_frame_is_named_and_the_next_is_read(tmp_path, old, new, cause):
    bad, good = frames_of(tmp_path, FRAME.replace(old, new, 1) + FRAME)
    assert cause in bad.error.cause and isinstance(good, Labelled)


def test_an_absurd_label_is_dropped(tmp_path):
    (frame,) = frames_of(tmp_path, FRAME.replace("-2.5e+00", "1e300"))
    assert frame.energy_eV is None and "absurd" in frame.flaw


@pytest.mark.parametrize("lost", range(2, 13))
def test_a_file_cut_in_its_last_number_is_not_whole(tmp_path, lost):
    whole, cut = frames_of(tmp_path, (2 * FRAME)[:-lost])
    assert isinstance(whole, Labelled) and isinstance(cut, Unusable) and cut.ends_file


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_damaged_compression_is_named(tmp_path, packer):
    packed = packer.compress(FRAME.encode())
    (tmp_path / "a").write_bytes(packed[:20] + bytes(20) + packed[40:])
    with pytest.raises(InputError, match="a: the compressed file is"):
        files.read_text(tmp_path / "a")


@pytest.mark.parametrize("name", ["mysql run@2.traj", "[a]*$x:1.extxyz", os.fsdecode(b"caf\xe9.extxyz")])
def test_any_name_will_do_and_can_be_written_into_a_frame(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    ase.io.write("plain" + name[name.rindex(".") :], bulk("Fe"))
    next(tmp_path.iterdir()).rename(name)
    (frame,) = read_labelled(name)
    (again,) = frames_of(tmp_path, format_labelled(frame, {"source": frame.source}))
    assert again.symbols == ["Fe"] and again.info["source"] == frame.source


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_writers_take_turns_on_a_file_system_without_locks(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "no locks")

    def write():
        with files.writer_lock(tmp_path / "a", queue=True):
            order.append("second")

    monkeypatch.setattr(fcntl, "flock", refuse)
    order, other = [], threading.Thread(target=write)
    with files.writer_lock(tmp_path / "a"):
        other.start()
        other.join(0.1)
        order.append("first")
    other.join()
    assert order == ["first", "second"] and not list(tmp_path.iterdir())


def test_a_link_shares_the_lock_of_its_file(tmp_path):
    (tmp_path / "link").symlink_to("a")
    with files.writer_lock(tmp_path / "link"):
        assert (tmp_path / ".a.lock").exists()


def test_a_changed_digit_in_a_bundle_is_noticed(tmp_path):
    write_bundle(path := tmp_path / "a.h5", "toy/1", (1.2345, np.ones(3)))
    assert read_bundle(path, "toy/1", tuple[float, np.ndarray], "")[0] == 1.2345
    path.write_bytes(re.sub(rb"1\.2345", b"7.2345", path.read_bytes()))
    with pytest.raises(InputError, match="not a whole"):
        read_bundle(path, "toy/1", tuple[float, np.ndarray], "")
