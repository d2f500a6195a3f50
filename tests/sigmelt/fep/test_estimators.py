import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymbar import other_estimators
from scipy.signal import lfilter

from libsigio.labelled import Labelled
from sigmelt.fep import estimators
from sigmelt.fep.ensembles import Ensemble
from sigmelt.fep.shifts import calibration_fields, measure_both
from sigmelt.fep.survey import above_envelope
from sigmelt.numerics.series import block_bootstrap

KT_EV = 0.5


def test_gaussian_and_exponential_gaps_have_their_closed_forms():
    rng = np.random.default_rng(7)
    gaussian, skewed = rng.normal(0.3, 0.2, 100_000), rng.exponential(0.4, 100_000)
    # Four standard errors.
    for estimator in (estimators.exponential_eV, estimators.cumulant_eV):
        assert estimator(gaussian, KT_EV) == pytest.approx(0.3 - 0.04 / (2 * KT_EV), abs=2.7e-3)
    assert estimators.exponential_eV(skewed, KT_EV) == pytest.approx(KT_EV * np.log(1.8), abs=3.2e-3)
    assert estimators.effective_samples(gaussian, KT_EV) == pytest.approx(1e5 * np.exp(-0.16), rel=0.01)


@given(st.integers(0, 1000), st.floats(-1e5, 1e5), st.floats(0.01, 3))
def test_the_estimators_agree_with_pymbar(seed, mean_eV, spread_eV):
    gaps_eV = np.random.default_rng(seed).normal(mean_eV, spread_eV, 30)
    theirs = [
        f(gaps_eV / KT_EV)["Delta_f"] * KT_EV for f in (other_estimators.exp, other_estimators.exp_gauss)
    ]
    assert estimators.exponential_eV(gaps_eV, KT_EV) == pytest.approx(theirs[0], abs=1e-9)
    # pymbar's variance divides by n, and ours by n − 1.
    unbiased_eV = theirs[1] - gaps_eV.var() / 29 / (2 * KT_EV)
    assert estimators.cumulant_eV(gaps_eV, KT_EV) == pytest.approx(unbiased_eV, abs=1e-8)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_the_bootstrap_has_the_width_of_repeated_experiments(memory):
    rng = np.random.default_rng(2)
    sets_eV = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(0, 0.25, (400, 400)))
    widths = [estimators.exponential_eV(g[block_bootstrap(g, rng)], KT_EV).std() for g in sets_eV[:12]]
    assert np.mean(widths) == pytest.approx(estimators.exponential_eV(sets_eV, KT_EV).std(), rel=0.2)


def test_replicas_give_the_noise():
    structures, rng = np.repeat(np.arange(2000), [1, 3] * 1000), np.random.default_rng(0)
    noise = estimators.merged_replicas(
        rng.normal(0, 1, 2000)[structures] + rng.normal(0, 0.1, 4000), structures
    )
    assert noise.variance_eV2 == pytest.approx(0.01, rel=0.1)
    assert (noise.freedoms, noise.share_kept) == pytest.approx((2000, 2 / 3))


def test_heights_are_measured_from_the_lower_hull():
    heights = above_envelope(np.array([1.0, 2, 3, 4, 2, 4]), np.array([4.0, 1, 5, 3, 2, 3.5]))
    assert heights == pytest.approx([0, 0, 3, 0, 1, 0.5])


@pytest.mark.parametrize("repeats", [2, 100])
def test_replicas_of_one_phase_alone_leave_the_difference_unbiased(repeats):
    rng, misses, errors = np.random.default_rng(3), [], []

    def noise_only(structures):
        def frames(energies):
            return [Labelled(np.array([1]), np.eye(3), np.zeros((1, 3)), energy) for energy in energies]

        return Ensemble("", frames(np.zeros(100)), frames(rng.normal(0, KT_EV, len(structures))), structures)

    for _ in range(20):
        pair = [noise_only(np.arange(100 + extra) % 100) for extra in (repeats, 0)]
        fields = calibration_fields(*measure_both(pair, KT_EV, rng))
        misses.append(fields["difference_meV_per_atom"] / 1000 / KT_EV)
        errors.append(fields["difference_error_meV_per_atom"] / 1000 / KT_EV)
    # Correcting only the phase with replicas gives −0.25 to −0.5.
    assert abs(np.mean(misses)) < 0.15 and np.std(misses) < 1.2 * np.mean(errors)


def test_stated_errors_remove_the_bias_of_the_labels_noise():
    rng = np.random.default_rng(5)

    def noise_only(error_eV):
        def frames(energies, **keys):
            return [Labelled(np.array([1]), np.eye(3), np.zeros((1, 3)), e, info=keys) for e in energies]

        targets = frames(rng.normal(0, error_eV, 2000), energy_error_eV=str(error_eV))
        return Ensemble("", frames(np.zeros(2000)), targets, np.arange(2000))

    fields = calibration_fields(*measure_both([noise_only(KT_EV), noise_only(0.1 * KT_EV)], KT_EV, rng))
    # Left in, the noise gives 0.5 kT. The exponential average of 2000 such gaps is good to 0.03 kT.
    assert abs(fields["difference_meV_per_atom"]) / 1000 < 0.12 * KT_EV
    assert fields["solid"].label_noise_meV_per_atom == pytest.approx(1000 * KT_EV, rel=1e-4)
