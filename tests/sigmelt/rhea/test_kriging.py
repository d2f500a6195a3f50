"""Kriging, against a misfit that is known as a function of composition and volume."""

import numpy as np
import pytest
from ase.build import bulk

from alloys import as_frame, with_emt
from sigmelt.rhea.lattice.samples import sample_of
from sigmelt.rhea.surrogate.kriging import Kriging, Misfits
from sigmelt.rhea.surrogate.uncertainty import volume_work_eV
from sigmelt.rhea.surrogate.volumes import Volumes

COPPER = sample_of(as_frame(with_emt(bulk("Cu"))))
WAVE = 8


def misfit_eV(gold, offsets):
    """Return the misfit and its slope in ln V. `offsets` count from the volume of COPPER."""
    size_eV = 0.01 * (1 - 2 * gold)
    return np.stack([size_eV * np.sin(WAVE * offsets), size_eV * WAVE * np.cos(WAVE * offsets)], -1)


def kriging(known):
    rng = np.random.default_rng(0)
    gold = rng.random(400)
    offsets = rng.uniform(-0.4, 0.4, 400)
    trend = np.full(2, np.log(COPPER.mapped.volume_A3_per_atom))
    residuals_eV = np.where(known, misfit_eV(gold, offsets), np.nan)
    volumes = Volumes(np.column_stack([1 - gold, gold]), trend, offsets)
    return Kriging(volumes, Misfits(residuals_eV[None], np.full((400, 2), [0.05, 0.5])), np.array([29, 79]))


def work_eV(known, own_eV, log_volume_ratio, trust):
    kriged = kriging(known).around(COPPER, 0, own_eV, log_volume_ratio, trust)
    return volume_work_eV(kriged, log_volume_ratio, np.nan, 0, refined=True)


@pytest.mark.parametrize("known", [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("log_volume_ratio", [-0.3, -0.05, 0, 0.2])
def test_energies_or_pressures_of_like_frames_give_the_work_in_volume(known, log_volume_ratio):
    start_eV, end_eV = misfit_eV(0, np.array([0, -log_volume_ratio]))
    found_eV = work_eV(known, start_eV[1], log_volume_ratio, 1)
    # A tenth of the wave's height. The frame's own slope alone would be off by up to 1.7 heights.
    assert found_eV == pytest.approx(start_eV[0] - end_eV[0], abs=1e-3)


def test_the_error_at_the_end_of_the_path_is_that_of_like_frames():
    start_eV, end_eV = misfit_eV(0, np.array([0, -0.2]))
    kriged = kriging((True, True)).around(COPPER, 0, start_eV[1], 0.2, 1)
    assert kriged.error_eV(0.2) == pytest.approx(end_eV[0], abs=1e-3)


def test_pressures_that_are_not_trusted_or_absent_take_nothing_off():
    assert work_eV((False, True), 0.08, 0.2, 0) == 0
    assert work_eV((False, False), np.nan, 0.2, 1) == 0
