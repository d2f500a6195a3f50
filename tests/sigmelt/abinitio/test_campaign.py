"""The example's Makefile, through its first rounds. `make bench` has whole campaigns."""

import pytest

import soft_spheres
from commands import shell
from soft_spheres import CRYSTAL, MELTING_GPA, MELTING_K

FACTORY = """
import os
from ase.calculators.mixing import SumCalculator
from sigmelt.potentials.loading import load_potential

class Labeller(SumCalculator):
    def __init__(self):
        super().__init__([load_potential("soft.eam.fs")])
        self.name = __import__("sys").argv[1]

    def calculate(self, atoms, properties, changes):
        with open("calls", "a") as calls:
            print(self.name, file=calls)
        if os.environ["FAIL"] in self.name:
            raise RuntimeError("no convergence")
        super().calculate(atoms, ["energy", "free_energy", "forces", "stress"], changes)
        self.results["energy"] += float(os.environ.get("SMEARING", 0))
""".replace("self.name", "self.frame")
MAKE = f"make -j2 LABELLER=dft.py:Labeller CRYSTAL='{CRYSTAL}' PRESSURE={MELTING_GPA}"


@pytest.fixture
def folder(tmp_path):
    shell("sigmelt example abinitio .", tmp_path)
    soft_spheres.write(tmp_path / "soft.eam.fs")
    (tmp_path / "dft.py").write_text(FACTORY)
    return tmp_path


def test_from_nothing_it_guesses_the_temperature_and_asks_for_both_phases_and_for_no_label_twice(folder):
    # A round in which all fail stops the campaign, and the next make asks for its labels again.
    first = shell(f"FAIL=scan {MAKE}", folder, ok=(2,))
    assert "no convergence" in first.stderr and "no frame of the round has a label" in first.stderr
    (folder / "calls").unlink()
    (folder / "work/labels/LABELLER/rattled-1-0.extxyz.failed").touch()
    done = shell(f"FAIL=round {MAKE}", folder, ok=(2,))
    guess_K = float(done.stderr.partition("melts near ")[2].split()[0])
    assert guess_K == pytest.approx(MELTING_K, rel=0.2)
    calls = (folder / "calls").read_text().split()
    assert len(calls) == len(set(calls)) and not any("rattled-1-0" in name for name in calls)
    assert [sum(f"round-1-{phase}" in name for name in calls) for phase in ("solid", "liquid")] == [4, 4]
    for other, name in ("PRESSURE=1", "pressure"), ("LABELLER=soft.eam.fs", "labeller"):
        assert f"differs in: {name}" in shell(f"{MAKE} {other}", folder, ok=(2,)).stderr
    (folder / "dft.py").write_text(FACTORY + "# edited")
    assert "differs in: labeller" in shell(MAKE, folder, ok=(2,)).stderr
    assert not (folder / "result.jsonl").exists()


@pytest.mark.parametrize(
    ("variables", "data"),
    [
        ("", "iron"),
        ("NEXT=--atoms=96", "work/data"),
        ("K_POINTS=a:b", "work/data"),
        ("PRESSURE=0 WORK=a/", "a/data"),
    ],
)
def test_the_shipped_labels_serve_only_their_own_settings_whatever_the_environment(folder, variables, data):
    done = shell(f"WORK=/elsewhere DATA=/elsewhere make -n -o labels {variables}", folder)
    assert f"abinitio-melt {data} " in done.stdout and "elsewhere" not in done.stdout


def test_a_smearing_without_a_temperature_is_refused_before_labels_are_spent(folder):
    done = shell(f"FAIL=none SMEARING=1 {MAKE}", folder, ok=(2,))
    assert "Fermi-Dirac" in done.stderr and len((folder / "calls").read_text().split()) == 2
