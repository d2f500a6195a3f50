"""The limits of docs/labels.md and docs/potentials.md, with little memory to spare."""

import gzip
import resource
import shutil
from contextlib import contextmanager

import ase.io
import h5py
import psutil
import pytest
from ase.build import bulk

from alloys import EMT_NAME
from commands import ROOT
from in_process import records_of, shell
from libsigio.storage.files import MAX_LINE_LENGTH
from sigmelt.rhea.lattice.mapping import map_to_lattice

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces the cap")
FRAME = '1\nLattice="{}" energy=-1\nCu 0 0 0\n'
CUBE = FRAME.format("0 1.8 1.8 1.8 0 1.8 1.8 1.8 0")


@contextmanager
def spare_megabytes(count):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + count * 2**20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture(autouse=True)
def loaded(tmp_path):
    """The cap is on the work, and not on the libraries that it maps."""
    (tmp_path / "cube.xyz").write_text(CUBE)
    shell(f"mlip-eval cube.xyz --potential {EMT_NAME}", tmp_path)


def endless(start, piece):
    """Some gigabytes, in a few megabytes of gzip."""
    return gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * 3000


@pytest.mark.parametrize(
    ("command", "start", "piece", "cause"),
    [
        ("rhea-gate a.gz", b"{", b" ", f"over {MAX_LINE_LENGTH:,} characters"),
        ("rhea-correct a.xyz.gz", b"999999999\n\n", b"Cu 0 0 0\n", "up to 2,000,000"),
        ("rhea-correct POSCAR.gz", b"\n1\n3 0 0\n0 3 0\n0 0 3\nCu\n999999999\nD\n", b"0 0 0\n", "2,000,000"),
        ("mlip-eval cube.xyz --potential a.gz", b"", CUBE.encode(), "does not start as an eam"),
        ("mlip-eval cube.xyz --potential a.gz", b"\n\n\n1 Cu\n1e9 1 1e9 1 5\n29\n", b"0\n", "10,000,000"),
    ],
)
def test_a_huge_file_is_refused_before_it_is_read(tmp_path, command, start, piece, cause):
    (tmp_path / command.split()[-1]).write_bytes(endless(start, piece))
    with spare_megabytes(300):
        assert cause in shell(command, tmp_path, (2,)).stderr


def test_a_fit_that_claims_terabytes_is_refused(tmp_path):
    shutil.copyfile(ROOT / "formats/samples/lattice-surrogate/valid-copper.h5", tmp_path / "fit.h5")
    with h5py.File(tmp_path / "fit.h5", "r+") as file:
        del file["arrays/1"]
        file.create_dataset("arrays/1", (2**40,), float, chunks=(8,))
    with spare_megabytes(300):
        assert "claims more data" in shell("rhea-correct cube.xyz --surrogate fit.h5", tmp_path, (2,)).stderr


@pytest.mark.parametrize(
    "cell",
    [
        "1e-3 0 0 0 1e-3 0 0 0 1e-3",
        "1e-4 0 0 0 1e3 0 0 0 1e3",
        "3 0 0 9e5 3 0 9e5 9e5 3",
        "1e200 0 0 0 3 0 0 0 3",
    ],
)
def test_a_tiny_thin_skewed_or_vast_cell_costs_only_itself(tmp_path, cell):
    (tmp_path / "a.xyz").write_text(FRAME.format(cell) + CUBE)
    with spare_megabytes(300):
        labels = records_of(f"rhea-correct a.xyz --surrogate {EMT_NAME}", tmp_path)
        done = shell(f"mlip-eval a.xyz --potential {EMT_NAME}", tmp_path, (3,))
    assert [label["status"] for label in labels] == ["rejected", "ok"]
    assert done.stdout.count("Lattice") == 1 and "a.xyz:1" in done.stderr


def test_the_largest_frame_is_mapped_even_as_a_needle_and_a_larger_one_is_rejected(tmp_path):
    needle = bulk("W", cubic=True).repeat((1000, 1, 1))
    ase.io.write(tmp_path / "a.xyz", bulk("W").repeat((2001, 1, 1)), "extxyz")
    (tmp_path / "a.xyz").write_text((tmp_path / "a.xyz").read_text().replace("pbc", "energy=-1 pbc"))
    with spare_megabytes(400):
        assert map_to_lattice(needle.numbers, needle.cell[:], needle.positions).a_A == pytest.approx(3.16)
        assert "up to 2000" in records_of("rhea-correct a.xyz", tmp_path)[0]["reason"]
