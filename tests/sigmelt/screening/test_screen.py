"""Screening, on frames whose faults are known because they were put there."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from ase.units import GPa
from hypothesis import given, settings
from hypothesis import strategies as st

from commands import ROOT
from corruption import (
    ENERGY_FAULTS,
    FORCE_FAULTS,
    ODD_KINDS,
    corrupted,
    odd_frames,
    salts,
    with_stress_times,
)
from libsigio.errors import InputError
from libsigio.labelled import Labelled, read_labelled
from sigmelt.screening.compositions import element_energies_eV
from sigmelt.screening.regression import _left_out
from sigmelt.screening.screen import find_bad_frames
from training_fixtures import emt_frames

EXAMPLES = ROOT / "tools/sigmelt/examples"
HIGH = ENERGY_FAULTS["high energy"]


@pytest.fixture(scope="module")
def sound():
    return list(read_labelled(EXAMPLES / "labels/frames.extxyz"))


@pytest.fixture(scope="module")
def copper_gold():
    return emt_frames(60)


@pytest.fixture(scope="module")
def iron():
    return list(read_labelled(EXAMPLES / "abinitio/iron/training.extxyz.gz"))


def test_leaving_a_row_out_in_closed_form_is_fitting_without_it():
    rng = np.random.default_rng(0)
    rows, targets, weights = rng.normal(size=(9, 4)), rng.normal(size=9), rng.uniform(0.5, 9, 9)
    _, _, residuals, uncertainties = _left_out(rows, targets, weights)
    covariance = np.linalg.inv(rows[1:].T * weights[1:] @ rows[1:] + np.eye(4))
    prediction = rows[0] @ covariance @ rows[1:].T @ (weights * targets)[1:]
    assert residuals[0] == pytest.approx(targets[0] - prediction)
    assert uncertainties[0] ** 2 == pytest.approx(rows[0] @ covariance @ rows[0])


@given(st.integers(0, 10**6), st.sampled_from([3.0, 1e9]))
def test_far_frames_do_not_move_the_elements_energies(seed, offset_eV):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([1, 1, 1], 60)
    energies_eV = shares @ [-3400, -9, -4] + rng.normal(0, 0.01, 60)
    expected_eV = np.linalg.lstsq(shares[8:], energies_eV[8:])[0]
    energies_eV[:8] += offset_eV
    assert element_energies_eV(shares, energies_eV) == pytest.approx(expected_eV, abs=1e-6)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([0.02, 0.1, 0.25]))
def test_exactly_the_wrong_energies_are_found(sound, seed, share):
    frames, spoilt = corrupted(sound, share, np.random.default_rng(seed), ENERGY_FAULTS | {"again": HIGH})
    found = find_bad_frames(frames)
    # A small shift of a frame at the edge of the set may pass.
    assert spoilt.keys() >= found.keys() >= {n for n, fault in spoilt.items() if fault != "shifted energy"}
    assert all("its energy" in cause for cause in found.values())


def test_copies_of_a_bad_frame_do_not_vouch_for_each_other(sound):
    bad = HIGH(sound[5], None)
    copies = [replace(bad, positions_A=bad.positions_A + 1e-3 * n * np.eye(2, 3)) for n in range(12)]
    assert list(find_bad_frames([*copies, *sound])) == list(range(12))


@pytest.mark.parametrize("fault", FORCE_FAULTS)
def test_wrong_forces_are_found(copper_gold, fault):
    frames = [FORCE_FAULTS[fault](f, None) if n % 20 == 0 else f for n, f in enumerate(copper_gold)]
    found = find_bad_frames(frames)
    assert list(found) == [0, 20, 40] and all("its forces" in cause for cause in found.values())


def test_a_wrong_stress_among_right_ones_is_found(sound):
    (cause,) = find_bad_frames([with_stress_times(sound[0], 1 / GPa), *sound[1:]]).values()
    assert "its stress" in cause


@pytest.mark.parametrize(
    ("factor", "options"),
    [
        (lambda f: -1, "eV/A3 --stress-sign pressure"),
        (lambda f: 1 / GPa, "GPa --stress-sign tension"),
        (lambda f: -10 / GPa, "kbar --stress-sign pressure"),
        (lambda f: 1 / 91.8, "Ry/bohr3 --stress-sign tension"),
        (lambda f: -f.volume_A3, "eV --stress-sign pressure"),
    ],
)
def test_a_stress_of_the_wrong_sign_or_unit_is_refused_with_its_options(sound, factor, options):
    with pytest.raises(InputError, match=f"Pass --stress-unit {options}"):
        find_bad_frames([with_stress_times(frame, factor(frame)) for frame in sound])


def test_a_pressure_at_one_volume_is_not_taken_for_a_tension(iron):
    frames = [with_stress_times(frame, -1) for frame in iron if frame.stress_eV_per_A3 is not None]
    with pytest.raises(InputError, match="--stress-sign pressure"):
        find_bad_frames(frames[:2])


def test_one_file_of_the_wrong_sign_among_others_is_named(sound):
    frames = [
        replace(with_stress_times(f, -1), source="other:1") if n % 4 == 0 else f for n, f in enumerate(sound)
    ]
    with pytest.raises(InputError, match=r"(?s)^other: .*this file alone.*--stress-sign pressure"):
        find_bad_frames(frames)


@pytest.mark.parametrize(("energy", "force"), [(1, -1), (1, 1 / 51.4), (1 / 13.6, 1)])
def test_energies_and_forces_that_disagree_throughout_are_refused(sound, energy, force):
    frames = [
        replace(f, energy_eV=energy * f.energy_eV, forces_eV_per_A=force * f.forces_eV_per_A) for f in sound
    ]
    with pytest.raises(InputError, match="unit or sign of one of them"):
        find_bad_frames(frames)


@pytest.mark.parametrize("of_one_size", [True, False])
def test_energies_per_atom_are_refused_at_any_volumes_and_sizes(sound, of_one_size):
    frames = [f for n in range(6) for f in emt_frames(10, 10 * n, shift_A=n / 30)] if of_one_size else sound
    with pytest.raises(InputError, match="Give energies per cell"):
        find_bad_frames([replace(f, energy_eV=f.energy_eV / len(f.numbers)) for f in frames])


def test_halves_with_different_zeros_of_energy_are_refused(sound):
    with pytest.raises(InputError, match=r"two groups, 0\.5 eV/atom"):
        find_bad_frames([HIGH(frame, None) if n % 2 else frame for n, frame in enumerate(sound)])


def test_forces_that_are_padded_with_zeros_do_not_hide_each_other(sound):
    padded = [FORCE_FAULTS["zero forces"](frame, None) for frame in sound]
    ideal = replace(padded[0], positions_A=np.array([[0, 0, 0], [0.5] * 3]) @ sound[0].cell_A, energy_eV=None)
    assert list(find_bad_frames([*padded[::2], ideal, *sound[1::2]])) == list(range(44))
    with pytest.raises(InputError, match="--forces-key none"):
        find_bad_frames(padded)


def test_energies_that_are_all_zero_are_refused_and_a_reference_frame_is_kept(sound):
    with pytest.raises(InputError, match="--energy-key none"):
        find_bad_frames([replace(frame, energy_eV=0.0) for frame in sound])
    zero_eV = sound[0].energy_eV / 2
    tantalum = [frame for frame in sound if frame.symbols == ["Ta", "Ta"]]
    assert not find_bad_frames([replace(f, energy_eV=f.energy_eV - 2 * zero_eV) for f in tantalum])


def test_odd_but_right_frames_stay_and_hide_no_wrong_one(copper_gold):
    rng = np.random.default_rng(5)
    odd = [frame for kind in ODD_KINDS for frame in odd_frames(kind, 3, rng)]
    assert list(find_bad_frames([HIGH(copper_gold[0], None), *copper_gold[1:], *odd])) == [0]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 37])
def test_the_first_frames_of_a_campaign_all_stay(iron, count):
    assert not find_bad_frames(iron[:count]) and not find_bad_frames(iron[-count:])


def test_missing_and_masked_labels_are_no_faults(sound):
    frames = list(sound)
    for number, name in enumerate(["energy_eV", "forces_eV_per_A", "stress_eV_per_A3"]):
        frames[number::4] = [replace(frame, **{name: None}) for frame in frames[number::4]]
    for number in range(3, len(frames), 4):
        forces = frames[number].forces_eV_per_A.copy()
        forces[0] = np.nan
        frames[number] = replace(frames[number], forces_eV_per_A=forces)
    crowded = Labelled(np.array([73, 73]), 3 * np.eye(3), np.zeros((2, 3)), -1.0)
    assert not find_bad_frames([*frames, crowded])


def test_a_large_set_of_many_elements_is_screened_in_parts(monkeypatch):
    monkeypatch.setattr("sigmelt.screening.screen._FRAMES_AT_ONCE", 100)
    frames = salts(160, 10, np.random.default_rng(0))
    for number in (7, 150):
        frames[number] = replace(frames[number], energy_eV=frames[number].energy_eV + 400)
    found = set(find_bad_frames(frames))
    # In parts this small, the model misjudges up to 1% of sound ionic frames: docs/screening.md, Limits.
    assert {7, 150} <= found and len(found) <= 4


def test_zero_forces_are_a_placeholder_even_in_a_set_too_noisy_to_show_it(copper_gold, monkeypatch):
    rng = np.random.default_rng(0)
    frames = [replace(f, forces_eV_per_A=rng.normal(f.forces_eV_per_A, 0.5)) for f in copper_gold]
    typical = int(np.argsort([f.forces_eV_per_A.std() for f in copper_gold])[len(frames) // 2])
    frames[typical] = replace(frames[typical], forces_eV_per_A=0 * frames[typical].forces_eV_per_A)
    ideal = bulk("Cu", cubic=True)
    frames.append(Labelled(ideal.numbers, ideal.cell.array, ideal.positions, None, np.zeros((4, 3))))
    monkeypatch.setattr("sigmelt.screening.screen.padded_frames", lambda _: {})
    assert list(find_bad_frames(frames)) == [typical]
    monkeypatch.setattr("sigmelt.screening.outliers._NOT_BY_SYMMETRY_EV_PER_A", np.inf)
    assert not find_bad_frames(frames)


def test_the_user_can_vouch_for_a_frame(sound):
    frames = [replace(sound[0], energy_eV=0.0, info={"Screen": "F"}), HIGH(sound[1], None), *sound[2:]]
    assert list(find_bad_frames(frames)) == [1]
