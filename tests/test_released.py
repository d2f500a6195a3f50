"""What users stored with a released version gives the same numbers today."""

import io
import lzma

import ase.io
import numpy as np
import pytest

from commands import ROOT, read_records
from in_process import shell

RELEASED = ROOT / "tests" / "released"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for path in RELEASED.glob("*.xz"):
        (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    for path in RELEASED.glob("*.extxyz"):
        (folder / path.name).write_bytes(path.read_bytes())
    return folder


def assert_holds(new, old, where=""):
    """Fields may be added. Another processor or BLAS changes the last digits."""
    if isinstance(old, dict):
        for key in old.keys() - {"history"}:
            assert_holds(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair, where)
    else:
        assert new == (pytest.approx(old, rel=1e-5, abs=1e-5) if isinstance(old, float) else old), where


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("archive", "sig-view archive.h5 --matsubara 2"),
        ("retrieved", "sig-retrieve feo.extxyz --archive archive.h5 --method weighted"),
        ("predicted", "sig-predict feo.extxyz --model feo.model"),
        ("corrected", "rhea-correct taw.extxyz --surrogate surrogate.h5"),
        ("corrected-0.5", "rhea-correct taw.extxyz --surrogate surrogate-0.5.h5"),
        ("corrected-0.6", "rhea-correct taw.extxyz --surrogate surrogate-0.6.h5"),
    ],
)
def test_records_are_the_same(folder, name, command):
    expected = read_records(lzma.decompress((RELEASED / f"expected/{name}.jsonl.xz").read_bytes()).decode())
    assert expected
    assert_holds(read_records(shell(command, folder).stdout), expected)


@pytest.mark.parametrize("engine", ["fused", "stock"])
def test_a_package_gives_the_same_labels(folder, engine):
    done = shell(f"mlip-eval taw.extxyz --potential taw.nequip.zip --engine {engine}", folder)
    assert "slower" not in done.stderr
    found = ase.io.read(io.StringIO(done.stdout), ":", "extxyz")
    for new, old in zip(found, ase.io.read(RELEASED / "expected/labels.extxyz", ":"), strict=True):
        for name in ("energy", "forces", "stress"):
            # The network runs in single precision.
            np.testing.assert_allclose(new.calc.results[name], old.calc.results[name], rtol=0, atol=2e-5)
