"""Made-up phases whose Gibbs energies have closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from sigmelt.fep import equilibrium
from sigmelt.fep.phase import Phase

N_ATOMS, KT_EV, LATENT_EV = 100, 0.5, 0.45
MODES = 1.5 * N_ATOMS


def harmonic(rng, n_frames, modulus_eV, strength=1.0, pressure_eV=0.0):
    """Per atom, U = modulus ε²/2 + 4 kT ε + e^(−2ε) × its vibrations, which bears no pressure at ε = 0.

    The target has `strength` times the vibrations' energy, and a term −pressure × ε.
    """
    heat_eV = KT_EV * rng.gamma(MODES, size=n_frames)
    virials_eV = [2 * heat_eV - 4 * N_ATOMS * KT_EV, -4 * heat_eV - N_ATOMS * modulus_eV, 8 * heat_eV]
    gaps_eV = (strength - 1) * heat_eV
    virial_gaps_eV = 2 * gaps_eV + N_ATOMS * pressure_eV
    return Phase(N_ATOMS, KT_EV, heat_eV, gaps_eV, 0, np.array(virials_eV), 0, virial_gaps_eV, power=0)


@given(st.floats(0.85, 1.15), st.integers(0, 100))
def test_at_constant_pressure_a_scaled_enthalpy_scales_the_melting_point(strength, seed):
    heats_eV = KT_EV * np.random.default_rng(seed).gamma(MODES, size=30)
    enthalpies_eV = heats_eV, heats_eV + N_ATOMS * LATENT_EV
    phases = [Phase(N_ATOMS, KT_EV, each, (strength - 1) * each) for each in enthalpies_eV]
    assert equilibrium.melting_ratio(phases, LATENT_EV) == pytest.approx(strength, abs=1e-7)
    assert equilibrium.target_latent_eV(phases, LATENT_EV, strength) == pytest.approx(LATENT_EV, rel=1e-3)


@pytest.mark.parametrize("pressure_eV", [-2.5, 2.5])
def test_a_phase_under_an_excess_pressure_gains_its_square_over_twice_the_modulus(pressure_eV):
    phase = harmonic(np.random.default_rng(0), 20_000, 50, pressure_eV=pressure_eV)
    assert phase.relaxed(KT_EV).strain == pytest.approx(pressure_eV / 50, rel=0.01)
    assert phase.shift_eV(KT_EV) == pytest.approx(-(pressure_eV**2) / 100, rel=0.01)


def test_the_error_is_that_of_repeated_experiments_with_a_dozen_frames():
    """The target's liquid is softer, so it has another entropy and another volume."""

    def gibbs_eV(ratio, modulus_eV, strength, pressure_eV):
        return (
            1.5 * ratio * KT_EV * np.log(strength)
            - (pressure_eV + 4 * KT_EV * (ratio - 1)) ** 2 / modulus_eV / 2
        )

    def gibbs_of_melting_eV(ratio):
        solid, liquid = (gibbs_eV(ratio, *own) - gibbs_eV(ratio, own[0], 1, 0) for own in settings)
        return liquid - solid - LATENT_EV * (ratio - 1)

    settings, rng, misses = [(50, 1.0, 0.3), (40, 0.95, 0.5)], np.random.default_rng(1), []
    true = brentq(gibbs_of_melting_eV, 0.8, 1.2)
    for _ in range(60):
        phases = [harmonic(rng, 12, *own) for own in settings]
        ratio = equilibrium.melting_ratio(phases, LATENT_EV)
        error_eV = equilibrium.difference_at(phases, ratio * KT_EV, rng).error_eV
        misses.append((ratio - true) * equilibrium.target_latent_eV(phases, LATENT_EV, ratio) / error_eV)
    assert true < 0.93 and 0.6 < np.sqrt(np.mean(np.square(misses))) < 1.25


def test_a_shift_beyond_the_limit_has_no_ratio():
    phases = [
        Phase(N_ATOMS, KT_EV, np.arange(9.0), np.full(9, gap_eV))
        for gap_eV in (0, 0.25 * N_ATOMS * LATENT_EV)
    ]
    assert equilibrium.melting_ratio(phases, LATENT_EV) is None
