"""Frames from VASP, pw.x and ABINIT. `outputs/` holds runs of pw.x 7.5 on Al₂ and ABINIT 10.0.3 on Li₂."""

import gzip
import json
import re
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units
from hypothesis import given
from hypothesis import strategies as st

from libsigio.errors import InputError
from libsigio.frames import read_frames
from libsigio.labelled import Unusable
from libsigio.reading.label_sources import check_one_source, smearing_of
from libsigio.storage.files import read_text
from reading import assert_same, labelled, read
from vasp_fixtures import MINUS_TS_EV, outcar, outcar_header, outcar_step, rattled, vasprun

OUTPUTS = Path(__file__).parent / "outputs"
STEPS = [rattled(seed) for seed in range(3)]
TEXTS = {
    "OUTCAR": outcar(STEPS),
    "vasprun.xml": vasprun(STEPS),
    "pw.out": read_text(OUTPUTS / "vcmd.out.gz"),
    "li.abo": read_text(OUTPUTS / "li.abo.gz"),
}


@pytest.mark.parametrize(
    "text", [outcar(STEPS), vasprun(STEPS), vasprun(STEPS, pstress_kbar=50)], ids=range(3)
)
def test_vasps_labels_are_those_that_were_written(tmp_path, text):
    assert_same(frames := read(tmp_path / "any name", text), STEPS)
    sigma0 = read(tmp_path / "any name", free=False)
    assert [f.energy_eV for f in sigma0] == pytest.approx([f.energy_eV - MINUS_TS_EV / 2 for f in frames])
    assert (frames[0].key("energy_kind"), sigma0[0].key("energy_kind")) == ("smeared", "sigma0")


def test_joined_runs_keep_their_own_atoms_even_after_a_kill(tmp_path):
    other = rattled(5, "AuCuCuAu")
    types = (("Au", 1), ("Cu", 2), ("Au", 1))
    for first, second in (outcar(STEPS), outcar([other], types=types)), (vasprun(STEPS), vasprun([other])):
        assert_same(read(tmp_path / "joined", first + second), [*STEPS, other])
        *whole, cut, last = read(tmp_path / "joined", first[:-400] + second)
        assert_same([*whole, last], [*STEPS[:2], other])
        assert "cut off" in cut.error.cause


def test_machine_learned_steps_are_passed_over(tmp_path):
    steps = [outcar_step(atoms, learned=learned) for atoms in STEPS for learned in (True, atoms is STEPS[1])]
    assert_same(read(tmp_path / "OUTCAR", outcar_header() + "".join(steps)), STEPS[::2])
    # In a vasprun.xml they stand between the calculations.
    stray = re.search("<structure>.*</energy>", vasprun(STEPS[1:2]), re.DOTALL)[0]
    text = vasprun(STEPS[::2]).replace("<calculation>", f"{stray}\n<calculation>")
    assert_same(read(tmp_path / "vasprun.xml", text), STEPS[::2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (outcar_header() + outcar_step(STEPS[0], iterations=10), "NELM = 10"),
        (outcar_header() + outcar_step(STEPS[0], verdict="EDIFF was not reached (unconverged)"), "EDIFF"),
        (outcar(STEPS[:1], icharg=11), "not self-consistent"),
        (re.sub(r"(-{80}\n.{39}).{14}", r"\1" + "*" * 14, outcar(STEPS[:1]), count=1), "not finite"),
        (vasprun(STEPS[:1], iterations=10), "NELM = 10"),
        (read_text(OUTPUTS / "bad.out.gz"), "pw.x stopped"),
        # With scf_must_converge=.false., pw.x says that it has converged.
        (read_text(OUTPUTS / "lax.out.gz"), "0.00238202 Ry"),
    ],
    ids=range(7),
)
def test_a_failed_step_is_a_structure_without_labels(tmp_path, text, cause):
    frame = read(tmp_path / "output", text)[0]
    assert cause in frame.flaw and frame.energy_eV is frame.forces_eV_per_A is frame.stress_eV_per_A3 is None
    # Nor do they come back through a tool that only selects structures.
    assert not labelled(read(tmp_path / "a.xyz", read_frames(tmp_path / "output")[0].text))


def test_numbers_that_fill_their_columns_are_told_apart(tmp_path):
    atoms = rattled(0)
    atoms.cell = [[3.7, 0, 0], [-11.1, 3.7, 0], [0, -12.5, 103.0]]
    text = outcar([atoms])
    assert "-12.500000000103.0" in text
    assert_same(read(tmp_path / "OUTCAR", text), [atoms])


def test_the_electronic_temperature_is_not_the_rounded_one(tmp_path):
    def smearing():
        return smearing_of(read(tmp_path / "OUTCAR", outcar(STEPS, ismear=-1))[0])

    assert smearing()[:2] == pytest.approx((0.26 / units.kB, MINUS_TS_EV), abs=0.1)
    (tmp_path / "INCAR").write_text("# SIGMA = 0.1\nsigma=0.2585\n")
    assert smearing().temperature_K == pytest.approx(0.2585 / units.kB, abs=0.1)
    (tmp_path / "vcmd.in").write_text("degauss = 3.127d-2,")
    found = smearing_of(read(tmp_path / "pw.out", TEXTS["pw.out"])[0])
    assert found.temperature_K == pytest.approx(0.03127 * units.Ry / units.kB, abs=0.1)
    assert found.minus_ts_eV == pytest.approx(-0.09965098 * units.Ry, abs=1e-5)


def test_magnetic_moments_are_kept(tmp_path):
    table = "".join(f"    {n + 1}  0.010  0.020  {n}.000  {n}.030\n" for n in range(4))
    extra = " number of electron  44.0 magnetization  6.2\n"
    extra += f" magnetization (x)\n\n# of ion s p d tot\n-----\n{table}"
    (frame,) = read(tmp_path / "OUTCAR", outcar_header() + outcar_step(STEPS[0], extra=extra))
    assert (frame.key("magmom"), frame.columns) == ("6.2", {"magmoms:R:1": [[f"{n}.03"] for n in range(4)]})
    (frame,) = read(OUTPUTS / "spin.out.gz")
    assert (frame.key("magmom"), frame.columns) == ("1.00", {"magmoms:R:1": [["0.2206"], ["0.2208"]]})


@pytest.mark.parametrize("name", ["vcmd.out.gz", "spin.out.gz"])
def test_pw_agrees_with_ase(name):
    assert_same(read(OUTPUTS / name), ase.io.read(OUTPUTS / name, ":", "espresso-out"), 1e-6)


@pytest.mark.parametrize(
    "remark",
    ["Atomic positions from file used, from input discarded", "New effective cutoffs (rho, wfc): 41.5 10.4"],
)
def test_a_restart_of_pw_does_not_label_the_inputs_positions(tmp_path, remark):
    """Its header has the input's geometry, and its first step is at the last run's."""
    _, *later = read(tmp_path / "pw.out", TEXTS["pw.out"])
    text = TEXTS["pw.out"].replace("     Starting wfcs", f"     {remark}\n     Starting wfcs", 1)
    found = read(tmp_path / "pw.out", text)
    assert [(f.structure_hash, f.energy_eV) for f in found] == [
        (f.structure_hash, f.energy_eV) for f in later
    ]


def test_a_label_of_pw_is_not_taken_for_the_element_in_a_magnetic_run(tmp_path):
    text = read_text(OUTPUTS / "spin.out.gz").replace("Al_d", "As_d")
    assert read(tmp_path / "pw.out", text)[0].symbols == ["Al", "Al"]


def with_term(name):
    return TEXTS["pw.out"].replace(
        "     smearing contrib", f"     {name} =  -0.019 Ry\n     smearing contrib"
    )


def test_forces_that_a_run_has_added_to_or_projected_are_no_labels(tmp_path):
    assert "ATOMIC_FORCES" in read(tmp_path / "pw.out", with_term("External forces energy"))[0].flaw
    first, *_, last = read(tmp_path / "a.abo", TEXTS["li.abo"].replace("  useylm ", " nconeq1 "))
    assert first.forces_eV_per_A is None and first.energy_eV and last.forces_eV_per_A is not None


def test_other_functionals_of_pw_and_of_abinits_datasets_are_not_pooled(tmp_path):
    plain = read(tmp_path / "pw.out", TEXTS["pw.out"])
    nonlocal_text = TEXTS["pw.out"].replace("0   0   0)", "1   0   0)")
    datasets = re.sub(r" ixc +\S+", " ixc1 7\n ixc2 7\n ixc3 11", TEXTS["li.abo"])
    for text in with_term("DFT-D3 Dispersion"), nonlocal_text:
        with pytest.raises(InputError, match="calculator_settings"):
            check_one_source(plain + read(tmp_path / "other", text))
    settings = [frame.key("calculator_settings") for frame in read(tmp_path / "a.abo", datasets)]
    assert [json.loads(text)["ixc"] for text in settings] == [7, 7, 7, 11]


def test_abinit_gives_every_step_of_every_self_consistent_dataset():
    """Two steps of a relaxation, an unconverged dataset, a magnetic one, and bands."""
    first, moved, failed, magnetic = read(OUTPUTS / "li.abo.gz")
    assert (
        first.energy_eV == pytest.approx(-0.560008441175038 * units.Ha, abs=1e-6) and "nstep" in failed.flaw
    )
    # These are from the step's table of results, and the reader takes its summary.
    np.testing.assert_allclose(
        moved.positions_A[1] / units.Bohr, [3.55000532, 3.2353514, 3.42483272], atol=2e-7
    )
    np.testing.assert_allclose(moved.forces_eV_per_A[0, 1], -2.127567e-3 * units.Ha / units.Bohr, rtol=1e-6)
    np.testing.assert_allclose(
        moved.stress_eV_per_A3[0, 2], -2.589745e-4 * units.Ha / units.Bohr**3, rtol=1e-6
    )
    assert smearing_of(moved).temperature_K == pytest.approx(0.02 * units.Ha / units.kB, abs=0.1)
    assert magnetic.key("energy_kind") == "smeared" and "magmoms:R:1" in magnetic.columns


def test_a_dmft_run_is_left_to_dmft_labels(tmp_path):
    (frame,) = read(tmp_path / "a.abo", TEXTS["li.abo"].replace("  useylm ", "usedmft2 "))
    assert "dmft-labels" in frame.error.remedy


@pytest.mark.parametrize("name", TEXTS)
def test_a_run_that_is_killed_anywhere_gives_no_wrong_label(tmp_path, name):
    whole = read(tmp_path / name, TEXTS[name])

    @given(st.integers(500, len(TEXTS[name])))
    def check(size):
        found = read(tmp_path / name, TEXTS[name][:size])
        assert found and all(isinstance(frame, Unusable) for frame in found[len(whole) :])
        for frame, truth in zip(found, whole, strict=False):
            if not isinstance(frame, Unusable):
                assert frame.energy_eV == truth.energy_eV
                np.testing.assert_array_equal(frame.forces_eV_per_A, truth.forces_eV_per_A)
                np.testing.assert_allclose(frame.positions_A, truth.positions_A, atol=1e-4)

    check()


def test_runs_with_other_settings_or_programs_are_not_pooled(tmp_path):
    frames = read(tmp_path / "OUTCAR", TEXTS["OUTCAR"])
    check_one_source(frames + read(tmp_path / "vasprun.xml", TEXTS["vasprun.xml"]))
    for text in outcar(STEPS, encut=520), TEXTS["pw.out"]:
        with pytest.raises(InputError, match="--pool"):
            check_one_source(frames + read(tmp_path / "other", text))


def test_a_tree_gives_each_run_once_and_in_the_order_of_their_numbers(tmp_path):
    files = {
        "run10/OUTCAR": outcar(STEPS[2:]),
        "run10/vasprun.xml": vasprun(STEPS[2:]),
        "run10/slurm-1.out": " vasp.5.4.4 (build Jan 01 2020)\n POSCAR found\n",
        "run2/a/vasprun.xml": vasprun(STEPS[1:2]),
        "run11/OUTCAR": "",
        ".trash/OUTCAR": outcar(STEPS),
        "made-from-them.extxyz": "1\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "OUTCAR.1.gz").write_bytes(gzip.compress(outcar(STEPS[:1]).replace("\n", "\r\n").encode()))
    (tmp_path / "run2/loop").symlink_to(tmp_path)
    *frames, empty = read(tmp_path)
    assert_same(frames, STEPS)
    assert "run11" in empty.error.where and [frame.id for frame in frames] == ["0", "1", "2"]
    assert len(read(tmp_path, partial=True)) == 3


def test_a_folder_without_runs_gives_its_data_sets(tmp_path):
    (tmp_path / "settings.json").write_text('{"encut": 400}')
    with pytest.raises(InputError, match="no DFT output"):
        read(tmp_path)
    for number, name in enumerate(["a.extxyz", "b.db", "c.traj"]):
        STEPS[number].get_stress()
        ase.io.write(tmp_path / name, STEPS[number])
    assert_same(read(tmp_path), STEPS)


# From dpdata 1.1.0, as the files' own notes give them.
REAL = {
    "OUTCAR.Ge.vdw": (1, -33.368156),
    "vasprun.Ge.vdw.xml": (1, -33.368156),
    "OUTCAR.ch4.ml": (4, -24.127098),
    "OUTCAR.ch4.unconverged": (1, -23.947087),
    "vasprun.h2o.md.conv.xml": (2, -28.438744),
    "OUTCAR.Ti-O-Ti": (1, -57.483437),
    "OUTCAR.Ti-nwrite0": (2, -253.155577),
    "Al.out": (1, -21.76175741 * units.Ry),
}


@pytest.mark.parametrize("name", REAL)
def test_real_outputs(shared, name):
    found = read(shared / "dft" / f"{name}.gz")
    assert not any(isinstance(frame, Unusable) for frame in found)
    assert (len(labelled(found)), labelled(found)[0].energy_eV) == pytest.approx(REAL[name], abs=3e-6)


def test_the_two_outputs_of_a_real_run_agree_with_ase(shared):
    atoms = ase.io.read(shared / "dft" / "vasprun.Ge.vdw.xml.gz")
    for name in "OUTCAR.Ge.vdw.gz", "vasprun.Ge.vdw.xml.gz":
        assert_same(read(shared / "dft" / name, free=False), [atoms])
