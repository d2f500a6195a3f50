"""The campaign's first cells, its rules for stopping, and the lines of its budget."""

from dataclasses import replace

import numpy as np
import pytest
from ase.geometry import get_distances
from hypothesis import given
from hypothesis import strategies as st

from libsigio.errors import InputError
from libsigio.formats.melting_point import Point
from libsigio.labelled import Labelled
from libsigio.units import BOLTZMANN_EV_PER_K, GPA_EV_PER_A3
from sigmelt.abinitio import budget, first_cells, label_counts
from sigmelt.md.cells import named_lattice, supercell


def frame(phase="solid", energy_eV=0.0, volume_A3=10.0, pressure_GPa=0.0):
    cell_A, stress = np.eye(3) * volume_A3 ** (1 / 3), -np.eye(3) * pressure_GPa * GPA_EV_PER_A3
    return Labelled(np.array([26]), cell_A, np.zeros((1, 3)), energy_eV, None, stress, info={"phase": phase})


@given(st.floats(7, 40), st.floats(10, 400), st.sampled_from([0, 30, 330]))
def test_the_scan_finds_the_volume_of_murnaghans_equation(relaxed_A3, modulus_GPa, at_GPa):
    def labelled(volume_A3):
        return frame(volume_A3=volume_A3, pressure_GPa=modulus_GPa / 4 * ((relaxed_A3 / volume_A3) ** 4 - 1))

    scan = [labelled(volume_A3) for volume_A3 in first_cells.first_volumes_A3(15, at_GPa)]
    while not (found_A3 := first_cells.bracketed_volume_A3(scan, at_GPa)):
        scan.append(labelled(first_cells.next_volume_A3(scan, at_GPa)))
        assert len(scan) <= 10
    assert found_A3 == pytest.approx(relaxed_A3 * (1 + 4 * at_GPa / modulus_GPa) ** -0.25, rel=0.02)


@pytest.mark.parametrize("lattice", ["fcc", "bcc", "hcp"])
def test_rattled_cells_have_their_volume_and_no_atoms_too_close(lattice):
    crystal = supercell(named_lattice(lattice, "Fe"), 48)
    cell = first_cells.rattled(crystal, 8.0, 0.3, np.random.default_rng(0))
    distances_A = get_distances(cell.positions_A, cell=cell.vectors_A, pbc=True)[1]
    assert cell.volume_A3_per_atom == pytest.approx(8) and 1.58 < np.sort(distances_A)[:, 1].min() < 1.65


def test_the_spread_leaves_out_each_phases_mean():
    labelled = [frame(*pair) for pair in [("solid", 5), ("solid", 5.2), ("liquid", -1), ("liquid", -1.2)]]
    spread_kT = label_counts.gap_spread_kT(labelled, [frame()] * 4, 1000)
    assert spread_kT * BOLTZMANN_EV_PER_K * 1000 == pytest.approx(0.02**0.5)


@pytest.mark.parametrize(
    ("spreads_kT", "spent", "is_trained"),
    [([0.5], 32, True), ([0.85], 32, False), ([0.88, 0.85], 40, True), ([2, 2], 40, False), ([2], 75, True)],
)
def test_training_ends_when_labels_do_more_in_the_audit(spreads_kT, spent, is_trained):
    assert label_counts.is_trained(spreads_kT, 48, 0.005, spent, 150) == is_trained


@pytest.mark.parametrize(
    ("error_K", "reason", "needed"),
    [
        (9, None, 12),
        (12.5, None, 19),
        (50, None, 24),
        (None, "do not overlap", 18),
        (None, "crystalline", 12),
    ],
)
def test_the_audit_grows_only_where_that_helps(error_K, reason, needed):
    errors = {"tm_error_K": error_K, "delta_tm_error_K": error_K, "withheld_reason": reason}
    assert (
        label_counts.frames_needed({"solid": {"n_frames": 12}, "tm_K": error_K and 1e3, **errors}, 10, 0)
        == needed
    )


def test_a_checks_error_covers_its_shift_as_often_as_it_should():
    rng, within = np.random.default_rng(0), []
    audited = [frame(phase, n, 10 + n) for n, phase in enumerate(["solid", "liquid"] * 2)]
    for _ in range(600):
        gaps_eV = rng.normal([7, 7.002] * 2, 0.003)
        checked = [replace(f, energy_eV=f.energy_eV + gap) for f, gap in zip(audited, gaps_eV, strict=True)]
        line = budget.check_line("k-points", checked, audited, 1.2)
        within.append(abs(line.shift_K - 0.002 / (1.2 * BOLTZMANN_EV_PER_K)) < line.error_K)
    # Three binomial standard errors.
    assert np.mean(within) == pytest.approx(0.683, abs=0.057)
    with pytest.raises(InputError, match="no labelled frame of the audit"):
        budget.check_line("k-points", [frame(volume_A3=99)], audited, 1.2)
    for key in ("calculator_settings", "energy_kind"):
        mixed = [replace(f, info={**f.info, key: f.key("phase")}) for f in checked]
        with pytest.raises(InputError, match=key):
            budget.check_line("k-points", mixed, audited, 1.2)


@pytest.mark.parametrize(("total_K", "expected"), [(30, [(30, True)]), (50, [(30, True), (40, False)])])
def test_a_small_coexistence_cell_has_a_line_of_its_own(total_K, expected):
    point = Point(tm_K=6000, tm_error_K=total_K, tm_statistical_error_K=30, pressure_GPa=330)
    assert [(line.error_K, line.statistical) for line in budget.coexistence_lines(point)] == expected
