import numpy as np
import pytest
from scipy.signal import lfilter

from sigmelt.coex.estimate import estimate, short_estimate

N_ATOMS = 4000


def sides(rng, relaxation, n=1500):
    """Two Ornstein-Uhlenbeck processes about 1000 K, from either side and with fast noise."""
    memory, spread_K = np.exp(-1 / relaxation), 1000 / np.sqrt(rng.uniform(3.3, 4.3) * N_ATOMS)
    slow_K = lfilter([1], [1, -memory], rng.normal(0, spread_K * np.sqrt(1 - memory**2), (2, n)))
    starts_K = np.array([[25], [-25]]) + rng.normal(0, 10)
    return 1000 + slow_K + starts_K * memory ** np.arange(n) + rng.normal(0, 0.6 * spread_K, (2, n))


def test_the_error_is_right_although_it_decides_when_to_stop():
    rng, misses = np.random.default_rng(5), []
    for _ in range(150):
        temperatures_K = sides(rng, 25)
        found = (estimate(temperatures_K[:, :n], N_ATOMS) for n in range(100, 1500, 20))
        first = next(e for e in found if not e.unconverged and e.error_K < 3)
        misses.append((first.tm_K - 1000) / first.error_K)
    # The RMS of 150 normal values is 1 ± 0.06. The plain autocorrelation estimate gives 1.3 or more.
    assert 0.75 < np.sqrt(np.mean(np.square(misses))) < 1.15 and abs(np.mean(misses)) < 0.25


@pytest.mark.parametrize(
    ("offsets_K", "reason"),
    [(np.array([[90], [-90]]), "not met"), (np.linspace(0, 60, 1500), "short|drifts")],
)
def test_sides_that_stay_apart_or_drift_are_not_converged(offsets_K, reason):
    temperatures_K = sides(np.random.default_rng(0), 10)
    assert estimate(temperatures_K, N_ATOMS).unconverged is None
    assert any(
        word in estimate(temperatures_K + offsets_K, N_ATOMS).unconverged for word in reason.split("|")
    )


@pytest.mark.parametrize("relaxation", [10, 50, 100])
def test_a_short_run_that_remembers_its_start_says_so_in_its_error(relaxation):
    found = short_estimate(1000 + 80 * np.exp(-np.arange(100) / relaxation), 20, 9216)
    assert abs(found.tm_K - 1000) < found.error_K < 80
