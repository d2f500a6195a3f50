"""Quantum ESPRESSO itself as the labeller, and ASE's VASP calculator on stored outputs."""

import gzip
import json
import os
import re
import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

from commands import ENVIRONMENT, shell
from libsigio.codes import espresso, vasp

needs_espresso = pytest.mark.skipif(
    not (shutil.which("pw.x", path=ENVIRONMENT["PATH"]) or os.environ.get("SIGMELT_REQUIRE_ESPRESSO")),
    reason="Quantum ESPRESSO is not installed",
)
ALUMINIUM = """&input zed = 13, config = '[Ne] 3s2 3p1', iswitch = 3, dft = 'PZ' /
&inputp pseudotype = 1, file_pseudopw = 'Al.UPF', lloc = 1, tm = .true. /
2
3S 1 0 2.00 0.00 2.4 2.4
3P 2 1 1.00 0.00 2.4 2.4
"""
FACTORY = """
from ase.calculators.espresso import Espresso, EspressoProfile

def make(**changes):
    settings = dict(tprnfor=True, tstress=True, disk_io="none", ecutwfc=24, nosym=True, nbnd=14,
                    conv_thr=1e-11, occupations="smearing", smearing="fd", degauss=0.05)
    return Espresso(profile=EspressoProfile("pw.x", "."), pseudopotentials={"Al": "Al.UPF"},
                    input_data=settings | changes, kpts=(2, 2, 2), koffset=(1, 1, 1))

def hurried():
    return make(electron_maxstep=2)

def wrong():
    return make(smearing="none of them")
"""


def cell():
    vectors_A = [[2.8, 0, 0], [0.2, 2.9, 0], [0, 0.1, 4.0]]
    return Atoms("Al2", [[0, 0, 0], [1.2, 1.5, 1.6]], cell=vectors_A, pbc=True)


@pytest.fixture
def folder(tmp_path):
    shell("ld1.x", tmp_path, stdin=ALUMINIUM)
    (tmp_path / "dft.py").write_text(FACTORY)
    cell().write(tmp_path / "in.xyz")
    return tmp_path


@needs_espresso
def test_forces_and_stress_are_the_derivatives_of_the_recorded_energy(folder):
    step_A, strain = 0.02, 0.01
    frames = [cell() for _ in range(5)]
    for sign, moved, strained in (1, frames[1], frames[3]), (-1, frames[2], frames[4]):
        moved.positions[1, 2] += sign * step_A
        strained.set_cell(strained.cell * [1, 1, 1 + sign * strain], scale_atoms=True)
    ase.io.write(folder / "in.xyz", frames)
    # Side by side in one folder, where ASE alone would have them overwrite each other's files.
    label = "mlip-eval in.xyz --potential dft.py:make --shard {0}/2 -o {0}.xyz"
    shell(f"{label.format(0)} & {label.format(1)} && wait $! && cat 0.xyz 1.xyz > out.xyz", folder)
    frames = sorted(ase.io.read(folder / "out.xyz", ":"), key=lambda atoms: atoms.info["id"])
    force, stress = frames[0].get_forces()[1, 2], frames[0].get_stress()[2]

    def derivatives(energies_eV):
        by_strain = (energies_eV[3] - energies_eV[4]) / (2 * strain * frames[0].get_volume())
        return (energies_eV[2] - energies_eV[1]) / (2 * step_A), by_strain

    # The stress is at a fixed set of plane waves and the energies at a fixed cutoff, which differ by 0.1 GPa.
    found = derivatives([atoms.get_potential_energy() for atoms in frames])
    assert found[0] == pytest.approx(force, abs=2e-3) and found[1] == pytest.approx(
        stress, abs=0.2 * units.GPa
    )
    other = derivatives([atoms.info["energy_sigma0_eV"] for atoms in frames])
    assert abs(other[0] - force) > 0.01 and abs(other[1] - stress) > 0.5 * units.GPa
    info = frames[0].info
    assert info["energy_kind"] == "free" and info["minus_ts_eV"] < -0.3
    assert info["electronic_temperature_K"] == pytest.approx(0.05 * units.Ry / units.kB, abs=0.1)
    assert json.loads(info["calculator_settings"])["input_data"]["ecutwfc"] == 24
    assert not list(folder.glob(".*")) and not list(folder.glob("espresso*"))


@needs_espresso
@pytest.mark.parametrize(
    ("factory", "words"), [("hurried", "convergence NOT achieved after 2"), ("wrong", "none of them")]
)
def test_a_failure_is_reported_in_the_programs_words(folder, factory, words):
    assert words in shell(f"mlip-eval in.xyz --potential dft.py:{factory}", folder, ok=(2,)).stderr


@needs_espresso
def test_the_example_generates_its_pseudopotential(tmp_path):
    shell("sigmelt example abinitio . && make pseudo CHECKS=", tmp_path)
    assert 'z_valence="16' in (tmp_path / "pseudo/Fe.pbe-soft16.UPF").read_text()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Fermi-Dirac", (1578.9, -2, -9)),
        ("Gaussian", (None, None, -9)),
        ("Marzari-Vanderbilt", (None, None, -10)),
    ],
)
def test_only_fermi_dirac_smearing_has_a_temperature(name, expected):
    output = f"number of k points= 4  {name} smearing, width (Ry)=  0.0100\n"
    output += f"smearing contrib. (-TS)   = {-2 / units.Ry}"
    assert espresso.read_smearing("DEGAUSS = 1.0d-2", output, -10) == pytest.approx(expected, abs=0.05)
    assert espresso.read_smearing("", "number of k points= 4", -10) is None
    method = -1 if name == "Fermi-Dirac" else 0
    outcar = f"ISMEAR = {method};   SIGMA  =   0.14\nEENTRO = -1.5\nEENTRO = -2.0"
    assert vasp.read_smearing(outcar, 0.01 * units.Ry, expected[2]) == pytest.approx(expected, abs=0.05)


VASP = """
from ase.calculators.vasp import Vasp

class Stored(Vasp):
    def write_input(self, atoms, *_):
        self.sort = self.resort = list(range(len(atoms)))
        self.spinpol = False

    def update_atoms(self, atoms):
        pass

def make():
    return Stored(command="cp {0}/OUTCAR {0}/vasprun.xml .", ismear=-1, sigma=0.125)
"""


def test_vasps_free_energy_and_entropy_are_recorded_and_an_unconverged_run_is_not(shared, tmp_path):
    for name, stored in ("OUTCAR", "OUTCAR.Ge.vdw.gz"), ("vasprun.xml", "vasprun.Ge.vdw.xml.gz"):
        (tmp_path / name).write_bytes(gzip.decompress((shared / "dft" / stored).read_bytes()))
    (tmp_path / "dft.py").write_text(VASP.format(tmp_path))
    outcar, label = (
        (tmp_path / "OUTCAR").read_text(),
        "mlip-eval vasprun.xml --potential dft.py:make -o out.xyz",
    )
    shell(label, tmp_path)
    atoms = ase.io.read(tmp_path / "out.xyz")
    assert atoms.info["energy_kind"] == "smeared"
    np.testing.assert_allclose(
        [atoms.get_potential_energy(), atoms.info["energy_sigma0_eV"]],
        [-33.36815582, -33.36836054],
        atol=1e-7,
    )
    (tmp_path / "OUTCAR").write_text(re.sub(r"ISMEAR = +1;", "ISMEAR =    -1;", outcar))
    shell(label, tmp_path)
    info = ase.io.read(tmp_path / "out.xyz").info
    assert (info["electronic_temperature_K"], info["minus_ts_eV"]) == (1450.6, 0.00061417)
    (tmp_path / "OUTCAR").write_text(outcar.replace("because EDIFF is reached", "EDIFF was not reached"))
    assert "did not reach EDIFF" in shell(label, tmp_path, ok=(2,)).stderr
