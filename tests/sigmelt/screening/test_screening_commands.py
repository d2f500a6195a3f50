"""What the commands do with the findings of screening, and with a fit that has learnt too little."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.units import GPa

from alloys import EMT_NAME, as_frame, decorated, disturbed, with_emt
from commands import ROOT
from corruption import ENERGY_FAULTS, with_stress_times
from in_process import records_of, shell
from libsigio.labelled import Labelled, read_labelled
from sigmelt.mlip.fit.split import split_frames
from sigmelt.rhea.lattice.samples import sample_of
from sigmelt.rhea.surrogate.folds import assign_folds
from training_fixtures import alloy, emt_frames, frame_of, write_frames

SPOILT = {0: "absurd energy", 3: "zero energy", 13: "high energy", 23: "high energy", 60: "zero energy"}
EAM = "--model eam --cutoff 4 -o fit.eam.fs"
NETWORK = "--layers 1 --features 4 --l-max 1 --cutoff 3.5 -o fit.nequip.zip"


@pytest.fixture(scope="module")
def sound():
    return list(read_labelled(ROOT / "tools/sigmelt/examples/labels/frames.extxyz"))


@pytest.fixture
def folder(tmp_path, sound):
    frames = [ENERGY_FAULTS[SPOILT[n]](f, None) if n in SPOILT else f for n, f in enumerate(sound)]
    write_frames(tmp_path / "spoilt.extxyz", frames)
    write_frames(tmp_path / "rest.extxyz", [f for n, f in enumerate(sound) if n not in SPOILT])
    return tmp_path


def table_of(folder):
    return (folder / "fit.eam.fs").read_text().splitlines()[3:]


def test_a_fit_is_that_of_the_good_frames_whatever_else_is_there(folder, sound):
    shell(f"mlip-train rest.extxyz {EAM}", folder)
    expected = table_of(folder)
    atoms = [
        Labelled(np.array([z]), 15 * np.eye(3), np.zeros((1, 3)), -2.0, info=sound[0].info) for z in (73, 74)
    ]
    write_frames(folder / "atoms.extxyz", atoms)
    said = shell(f"mlip-train spoilt.extxyz atoms.extxyz {EAM}", folder).stderr
    assert table_of(folder) == expected and "left out 2 frames of isolated atoms" in said
    assert all(f"(id '{number}'): its energy" in said for number in SPOILT)


def test_collecting_sets_them_aside_unless_told_not_to(folder):
    for flag, count in {"": 82, "--no-screen": 87}.items():
        done = shell(f"mlip-collect spoilt.extxyz {flag}", folder)
        assert done.stdout.count("Lattice=") == count and ("set aside" in done.stderr) == (not flag)


def test_collecting_compares_no_energies_of_different_programs(tmp_path, sound):
    others = [replace(f, energy_eV=f.energy_eV - 900, info={"labelled_by": "other"}) for f in sound[:9]]
    write_frames(tmp_path / "f.extxyz", [*others, *sound[9:]])
    assert "set aside" not in shell("mlip-collect f.extxyz", tmp_path).stderr


def test_each_gets_a_rejected_record_and_no_other_label_changes(folder):
    records = records_of("rhea-correct spoilt.extxyz", folder)
    assert [r["index"] for r in records if r["outlier"]] == list(SPOILT)
    assert all(records[n]["status"] == "rejected" and "its energy" in records[n]["reason"] for n in SPOILT)
    assert [r["e_lattice_eV_per_atom"] for r in records if r["index"] not in SPOILT] == [
        r["e_lattice_eV_per_atom"] for r in records_of("rhea-correct rest.extxyz", folder)
    ]


def test_a_zero_energy_gets_no_label_from_a_potential_even_in_a_pipe(tmp_path):
    rng = np.random.default_rng(0)
    frames = [as_frame(with_emt(disturbed(decorated(rng), rng))) for _ in range(3)]
    write_frames(tmp_path / "f.extxyz", [frames[0], *(replace(f, energy_eV=0.0) for f in frames[1:])])
    for command in ("rhea-correct f.extxyz", "cat f.extxyz | rhea-correct"):
        records = records_of(f"{command} --surrogate {EMT_NAME}", tmp_path)
        assert [record["status"] for record in records] == ["ok", "rejected", "rejected"]


@pytest.mark.parametrize("command", ["mlip-collect", "rhea-correct", f"mlip-train {EAM}"])
@pytest.mark.parametrize("factor", [-1, 1 / GPa])
def test_the_options_that_a_refusal_names_correct_the_stress(tmp_path, sound, command, factor):
    write_frames(tmp_path / "f.extxyz", [with_stress_times(frame, factor) for frame in sound])
    said = shell(f"{command} f.extxyz", tmp_path, ok=[2]).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["f.extxyz"]
    options = said.partition("Pass ")[2].partition(",")[0]
    shell(f"mlip-collect f.extxyz {options} -o right.extxyz", tmp_path)
    assert next(read_labelled(tmp_path / "right.extxyz")).stress_eV_per_A3 == pytest.approx(
        sound[0].stress_eV_per_A3, 1e-6
    )


@pytest.mark.parametrize("model", [EAM, f"{NETWORK} --epochs 2"])
def test_a_fit_to_noise_fails_and_leaves_the_earlier_potential(tmp_path, model):
    rng = np.random.default_rng(0)
    noise = [
        replace(
            frame_of(alloy(seed)), energy_eV=rng.normal(-30, 0.1), forces_eV_per_A=rng.normal(size=(8, 3))
        )
        for seed in range(30)
    ]
    write_frames(tmp_path / "noise.extxyz", noise)
    (earlier := tmp_path / model.partition("-o ")[2].split()[0]).write_text("earlier")
    said = shell(f"mlip-train noise.extxyz {model}", tmp_path, ok=[1]).stderr
    assert "no better than a trivial model" in said and earlier.read_text() == "earlier"
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize("model", [EAM, f"{NETWORK} --epochs 4"])
def test_a_potential_that_never_saw_a_pressure_gives_none(tmp_path, model):
    frames = []
    for seed in range(20):
        atoms = alloy(seed, ["Cu"])
        atoms.set_cell([7.2, 3.6, 3.6], scale_atoms=True)
        frames.append(replace(frame_of(atoms, EMT()), stress_eV_per_A3=None))
    write_frames(tmp_path / "f.extxyz", frames)
    shell(f"mlip-train f.extxyz {model}", tmp_path)
    potential = "--potential " + model.partition("-o ")[2].split()[0]
    labelled = shell(f"mlip-eval f.extxyz {potential}", tmp_path).stdout
    assert "forces" in labelled and "stress=" not in labelled
    for command in (
        "mlip-eval f.extxyz --eos",
        "coex-run --element Cu --lattice fcc --pressure 0 --workdir w",
    ):
        assert "pressure open" in shell(f"{command} {potential}", tmp_path, ok=[2]).stderr


def test_a_table_refuses_neighbours_that_it_was_not_fitted_to(tmp_path):
    write_frames(tmp_path / "pure.extxyz", emt_frames(6, elements=["Cu"]) + emt_frames(6, elements=["Au"]))
    write_frames(tmp_path / "mixed.extxyz", emt_frames(1))
    shell(f"mlip-train pure.extxyz --split 100/0/0 {EAM}", tmp_path)
    shell("mlip-eval pure.extxyz --potential fit.eam.fs", tmp_path)
    assert "Cu-Au neighbours" in shell("mlip-eval mixed.extxyz --potential fit.eam.fs", tmp_path, [2]).stderr


def test_errors_on_frames_too_near_the_training_set_are_withheld(tmp_path):
    frames = []
    for seed in range(20):
        (atoms := alloy(0)).rattle(0.02, seed)
        frames.append(frame_of(atoms, EMT()))
    write_frames(tmp_path / "f.extxyz", frames)
    said = shell(f"mlip-train f.extxyz {EAM}", tmp_path).stderr
    assert "are withheld" in said and "\n  training" in said and "\n  test" not in said


def shaken_copies(atoms, rng, identity, shift_A=0):
    for _ in range(3):
        copy = atoms[rng.permutation(len(atoms))]
        copy.positions += rng.normal(0, 0.005, (len(atoms), 3)) + rng.normal(0, shift_A, 3)
        yield frame_of(copy, id=identity)


@pytest.mark.parametrize("shift_A", [0, 2])
def test_shaken_copies_in_another_order_share_a_set(shift_A):
    rng = np.random.default_rng(0)
    parents = [alloy(seed, ["Cu", "Au"][: 1 + seed % 2], (2, 2, 1)) for seed in range(30)]
    frames = [copy for n, atoms in enumerate(parents) for copy in shaken_copies(atoms, rng, str(n), shift_A)]
    sets = split_frames([frames[n] for n in rng.permutation(90)], (0.8, 0.1, 0.1), 0.1, rng, print)
    assert [len(part) for part in sets] == [72, 9, 9]
    assert not any({f.id for f in a} & {f.id for f in b} for a, b in combinations(sets, 2))


def test_no_model_of_the_surrogate_sees_a_reordered_copy_of_its_frames():
    rng = np.random.default_rng(0)
    ideal = decorated(rng, supercell=3 * np.eye(3))
    samples = [
        sample_of(c) for n in range(20) for c in shaken_copies(disturbed(ideal, rng, 0.08), rng, str(n))
    ]
    hidden = assign_folds(samples)[1].reshape(20, 3)
    assert (hidden == hidden[:, :1]).all() and len(np.unique(hidden)) == 5
