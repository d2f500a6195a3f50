"""mlip-collect, and what every command makes of the frames that come through the same reader."""

import io
import re

import ase.io
import jsonschema
import msgspec
import numpy as np
import pytest
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms

from commands import ROOT, read_records
from in_process import shell
from libsigio.frames import read_one_structure
from libsigio.storage.files import read_text
from reading import assert_same, labelled, read
from sigmelt.mlip.errors import Errors
from sigmelt.overview import main_of
from vasp_fixtures import outcar, outcar_header, outcar_step, rattled, vasprun

STEPS = [rattled(seed) for seed in range(4)]
EMT = "ase.calculators.emt:EMT"


def images(text):
    return ase.io.read(io.StringIO(text), ":", "extxyz")


@pytest.fixture
def runs(tmp_path):
    """Of the four steps, the second is unconverged."""
    steps = [outcar_step(atoms, iterations=10 if atoms is STEPS[1] else 5) for atoms in STEPS]
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/OUTCAR").write_text(outcar_header() + "".join(steps))
    return tmp_path


def test_an_unconverged_step_is_set_aside_relabelled_rejected_or_refused(runs):
    done = shell("mlip-collect runs -o out.extxyz", runs)
    assert "runs/OUTCAR:" in done.stderr and "unconverged" in done.stderr
    assert_same(read(runs / "out.extxyz"), [STEPS[0], *STEPS[2:]])
    done = shell("mlip-train runs --model eam --split 100/0/0 -o a.eam.fs", runs)
    assert re.search("set aside runs/OUTCAR:.*unconverged", done.stderr) and "3 frames" in done.stderr
    done = shell(f"mlip-eval runs --potential {EMT}", runs)
    assert len(images(done.stdout)) == 4 and re.search(r"\n  runs +3 ", done.stderr)
    records = read_records(shell(f"rhea-correct runs --surrogate {EMT}", runs).stdout)
    assert ["unconverged" in (record.get("reason") or "") for record in records] == [
        False,
        True,
        False,
        False,
    ]
    assert (
        "unconverged" in shell(f"fep-audit runs runs --sampled {EMT} --temperature 300", runs, ok=(2,)).stderr
    )


def test_collected_frames_follow_their_page_and_keep_both_energies(runs):
    first = shell("mlip-collect", stdin=read_text(runs / "runs/OUTCAR")).stdout
    assert shell("mlip-collect", stdin=first).stdout.count("\n") == first.count("\n")
    atoms = images(first)[0]
    fields = msgspec.to_builtins(atoms.info | atoms.calc.results, enc_hook=lambda value: value.tolist())
    jsonschema.validate(
        fields, msgspec.json.decode((ROOT / "formats/labelled-frames.schema.json").read_text())
    )
    for free in True, False:
        found = read(runs / "out.xyz", first, free=free)
        assert [f.energy_eV for f in found] == [f.energy_eV for f in labelled(read(runs / "runs", free=free))]


def test_a_killed_run_gives_its_whole_steps_and_word_of_the_last(tmp_path):
    (tmp_path / "vasprun.xml").write_text(vasprun(STEPS[:3])[:-500])
    done = shell("mlip-collect . | mlip-collect", tmp_path, ok=(3,))
    assert len(images(done.stdout)) == 2 and done.stderr.count("cut off") == 1
    assert shell("mlip-collect . --partial | mlip-collect", tmp_path).stdout.count("\n") == 12


def test_a_set_that_is_cut_between_frames_is_noticed_down_the_pipe(runs):
    shell(f"mlip-eval runs --potential {EMT} -o all.xyz", runs)
    for command in "mlip-collect", f"mlip-eval --potential {EMT}", "sig-select -n 3":
        done = shell(f"head -n 18 all.xyz | {command} | mlip-collect", runs, ok=(3,))
        assert done.stderr.count("cut off here, after 3") == 2 and len(images(done.stdout)) == 3
        shell(f"head -n 18 all.xyz | {command} --partial | mlip-collect", runs)
    shell("head -n 12 all.xyz > cut.xyz", runs)
    assert (
        "cut.xyz:7"
        in shell(f"fep-audit cut.xyz all.xyz --sampled {EMT} --temperature 300", runs, ok=(2,)).stderr
    )
    assert "after 2" in shell("cat cut.xyz all.xyz | mlip-collect", runs, ok=(3,)).stderr


def test_a_subset_taken_on_purpose_is_no_fault(runs):
    shell("mlip-collect runs -o all.xyz", runs)
    ase.io.write(runs / "first.xyz", ase.io.read(runs / "all.xyz", ":2"))
    for command in "cat first.xyz", "cat all.xyz all.xyz", "tail -n 12 all.xyz", "sed -n 7,12p all.xyz":
        shell(f"{command} | mlip-collect | mlip-collect", runs)
    shell("sed 7,12d all.xyz | sig-select - -n 1 | mlip-collect", runs)
    shell("head -n 6 all.xyz > crystal.xyz", runs)
    assert read_one_structure(runs / "crystal.xyz").symbols == list(STEPS[0].symbols)


@pytest.mark.parametrize(
    "command",
    [
        "mlip-collect . -o",
        f"mlip-eval . --potential {EMT} -o",
        "mlip-train . --model eam -o a.eam.fs --test-frames",
        "rhea-correct . -o",
        f"fep-audit . --survey --sampled {EMT} --temperature 300 -o",
    ],
)
def test_a_data_set_in_a_source_folder_is_not_overwritten(tmp_path, command):
    ase.io.write(tmp_path / "a.extxyz", STEPS)
    assert "it is an input" in shell(f"{command} a.extxyz", tmp_path, ok=(2,)).stderr


@pytest.mark.parametrize("tool", ["mlip-collect", "mlip-train", "mlip-eval", "rhea-correct", "fep-audit"])
def test_every_reader_of_labels_has_the_same_options(tool):
    shared = {"energy_key", "forces_key", "stress_key", "elements", "stress_unit", "stress_sign", "partial"}
    assert shared < set(main_of(tool).__signature__.parameters)


def test_the_stress_options_correct_data_sets_and_leave_outputs_alone(tmp_path):
    atoms = STEPS[0].copy()
    kbar = -STEPS[0].get_stress() * 1602.176634
    atoms.calc = SinglePointCalculator(
        atoms, energy=STEPS[0].get_potential_energy(), forces=STEPS[0].get_forces(), stress=kbar
    )
    atoms.write(tmp_path / "a.xyz")
    (tmp_path / "OUTCAR").write_text(outcar(STEPS[1:2]))
    done = shell("mlip-collect a.xyz OUTCAR --stress-unit KBAR --stress-sign pressure", tmp_path)
    assert_same(read(tmp_path / "b.xyz", done.stdout), STEPS[:2])


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """The same frames whole, and with two of four atoms fixed and their forces written as zero."""
    folder = tmp_path_factory.mktemp("masked")
    frames = [rattled(seed, "Cu4") for seed in range(40)]
    for atoms in frames:
        atoms.get_stress()
    ase.io.write(folder / "whole.xyz", frames)
    for atoms in frames:
        atoms.constraints = FixAtoms([0, 1])
        atoms.calc = SinglePointCalculator(atoms, **{**atoms.calc.results, "forces": atoms.get_forces()})
    ase.io.write(folder / "masked.xyz", frames)
    return folder


def test_masked_forces_are_left_out_of_an_eam_and_of_the_errors(masked):
    shell("mlip-collect masked.xyz | mlip-train --model eam -o cu.eam.fs", masked)
    shell("mlip-eval masked.xyz --potential cu.eam.fs -o fitted.xyz", masked)
    errors = {"whole": Errors(), "masked": Errors()}
    for name, found in errors.items():
        for pair in zip(read(masked / f"{name}.xyz"), read(masked / "fitted.xyz"), strict=True):
            found.add(*pair)
        # The forces are about 0.6 eV/Å, so fitting half of them as zeros would leave 0.3.
        assert found.force_eV_per_A.rmse < 0.02
    assert errors["whole"].force_eV_per_A.count == 2 * errors["masked"].force_eV_per_A.count == 480


def test_masked_forces_are_left_out_of_the_networks_loss(masked):
    import torch

    from sigmelt.mlip.fit.nequip.config import _statistics
    from sigmelt.mlip.fit.nequip.loss import Keys, Residuals

    whole, frames = read(masked / "whole.xyz"), read(masked / "masked.xyz")
    forces = torch.tensor(whole[0].forces_eV_per_A + 0.5, requires_grad=True)
    output = {
        Keys.TOTAL_ENERGY_KEY: torch.zeros(1, 1),
        Keys.FORCE_KEY: forces,
        Keys.STRESS_KEY: torch.zeros(1, 3, 3),
    }
    Residuals.of(frames[:1], output).forces_eV_per_A.square().sum().backward()
    np.testing.assert_allclose(forces.grad, [[0] * 3] * 2 + [[1] * 3] * 2, atol=1e-7)
    expected = np.sqrt(np.mean([frame.forces_eV_per_A[2:] ** 2 for frame in whole]))
    assert _statistics(frames, 4.0, ["Cu"])["forces_rms"] == pytest.approx(expected)


def test_masked_forces_are_left_out_of_the_surrogate(masked):
    def labels_meV(name):
        records = read_records(shell(f"rhea-correct {name}.xyz", masked).stdout)
        return 1000 * np.array([record["e_lattice_eV_per_atom"] for record in records])

    # Every frame is fcc copper, whose label is EMT's minimum of −7.04 meV/atom.
    assert abs(labels_meV("masked") + 7.04).max() < 3


CASES = {
    "zero-weights.extxyz.gz": (87, 78),
    "hartree.extxyz.gz": (87, 87),
    "masked-forces.extxyz.gz": (87, 87),
    "strain-energy-key.extxyz.gz": (87, 87),
    "no-energy.dump": (31, 0),
    "outcar-joined": (6, 6),
    "outcar-unconverged": (3, 2),
    "outcar-on-the-fly": (3, 3),
    "vasprun-killed": (3, 2),
    "li.abo": (1, 1),
    "cu.data": (1, 0),
    "stress-is-T.xyz": (1, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_the_known_cases(shared, name):
    folder = shared.parent / "cases/frames"
    frames = read(folder / name)
    assert (len(frames), len(labelled(frames))) == CASES[name]
    for frame, clean in (
        zip(frames, read(folder / "clean.extxyz.gz"), strict=True) if len(frames) == 87 else ()
    ):
        assert frame.energy_eV in (None, pytest.approx(clean.energy_eV, abs=1e-5))
        assert abs(frame.forces_eV_per_A - clean.forces_eV_per_A)[frame.has_forces].max() < 1e-5
