import re
from dataclasses import replace
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from libsigio.convergence import Rule, judge, may_stop, residual, worth_stopping
from libsigio.dmft.runs import History, Solve
from replay import early_stops, logged_runs


def history(residuals, energies_eV=None, density=None):
    pairs = zip(residuals, energies_eV or [0.0] * len(residuals), strict=True)
    return History([Solve(k + 1, (r,), (0.0,), e, 1.0, density) for k, (r, e) in enumerate(pairs)])


@given(st.lists(st.sampled_from([0.01, 0.049, 0.05, 0.2]), min_size=1, max_size=9))
def test_the_count_is_the_first_solve_after_the_last_failure(residuals):
    expected = next((k + 1 for k in range(len(residuals)) if max(residuals[k:]) < 0.05), None)
    verdict = judge(history(residuals))
    assert verdict.sustained_from == expected
    assert verdict.converged == (len(residuals) >= 3 and max(residuals[-3:]) < 0.05)


def test_errors_of_opposite_sign_on_two_sites_do_not_cancel():
    assert residual(Solve(1, (6.1, 5.9, 6.0), (6.0, 6.0, 6.0))) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("run", "converged"),
    [
        (history([0.01], density=0.1), False),
        (history([0.01, 0.01], density=0.1), False),
        (history([0.01, 0.01], density=5), False),
        (history([0.01, 0.048], density=0.1), False),
        (history([0.01] * 4, [0, 0.1, 0.2, 0.3]), False),
        (history([0.01] * 4, [0, 0, 0, 0.06]), False),
        (history([0.01] * 5, [0, 0, 0, 0.1, 0.2]), False),
    ],
)
def test_passing_is_not_enough_while_the_density_or_energy_moves(run, converged):
    assert judge(run).converged is converged


def test_the_live_rule_makes_no_early_stop_where_simpler_ones_do(shared):
    def in_a_row(count):
        return lambda solves: len(solves) >= count and all(residual(s) < 0.05 for s in solves[-count:])

    runs = logged_runs(shared)
    first, two, three = (early_stops(runs, in_a_row(count)) for count in (1, 2, 3))
    ours = early_stops(
        runs, lambda solves: may_stop(History(list(solves), n_sites=len(solves[0].n_imp)), Rule())
    )
    assert (first[0], two[0], three[0], ours[0]) == (14, 11, 0, 0)


def with_mu(steps_eV, energy_eV=-40.0, every=1):
    levels_eV = accumulate(steps_eV, initial=5.0)
    return History([Solve(every * k, (1.0,), (1.0,), energy_eV, mu) for k, mu in enumerate(levels_eV, 1)])


@given(st.floats(0.021, 0.5), st.sampled_from([-1, 1]), st.integers(1, 20), st.sampled_from([None, -40.0]))
def test_a_drifting_mu_is_not_converged_at_any_length(rate_eV, sign, count, energy_eV):
    run = with_mu([sign * rate_eV] * count, energy_eV)
    verdict = judge(run)
    assert (verdict.converged, verdict.rule_met_at, verdict.sustained_from) == (False, None, 1)
    if count > 1:
        assert not worth_stopping(replace(run, pending=Solve(count + 2, (1.0,), (1.0,))), Rule())


@pytest.mark.parametrize(
    ("run", "converged"),
    [
        (with_mu([0.02, 0.04, 0.08, 0.16]), False),
        (with_mu([-0.3, 0.05, 0.01, 0.04, 0.03]), False),
        (with_mu([0.2, -0.2] * 4), True),
        (with_mu([0.2 / 2**k for k in range(6)]), True),
        (with_mu([0.012] * 9), True),
        (with_mu([0.03] * 5, every=5), True),
    ],
)
def test_a_drift_is_told_from_noise_and_from_a_transient(run, converged):
    assert judge(run).converged is converged


def test_the_rule_is_met_once_the_drift_has_ended():
    assert judge(with_mu([0.035] * 5 + [0.0] * 2)).rule_met_at == 7


def test_no_solve_of_a_logged_run_is_taken_for_a_drift_or_a_crash(shared):
    for solves in logged_runs(shared).values():
        for count in range(1, len(solves) + 1):
            run = History(solves[:count], n_sites=len(solves[0].n_imp), monte_carlo=True)
            assert not re.search("drifts|crashed", judge(run).reason)


@pytest.mark.parametrize(
    ("n_imp", "n_lat", "converged"),
    [
        ([6.01] * 4, [6.0] * 4, False),
        ([6.03, 6.02, 6.01, 6.01], [6.0] * 4, False),
        ([6.02, 6.01, 6.01, 6.01], [6.003, 6.002, 6.001, 6.0], False),
        ([6.03, 6.02, 6.01, 6.01], [6.003, 6.002, 6.001, 6.0], True),
        ([6.0] * 4, [6.003, 6.002, 6.001, 6.0], True),
        ([6.0101, 6.01001, 6.010001, 6.01, 6.01, 6.01], [6.0] * 6, True),
    ],
    ids=["never ran", "crashed", "crashed, lattice goes on", "chance", "insulator", "fixed point"],
)
def test_a_monte_carlo_solver_cannot_repeat_itself(n_imp, n_lat, converged):
    pairs = enumerate(zip(n_imp, n_lat, strict=True), 1)
    solves = [Solve(k, (7 + k / 1000, imp), (7.0, lat), -40.0, 5.0) for k, (imp, lat) in pairs]
    alone = [replace(s, n_imp=s.n_imp[1:], n_lat=s.n_lat[1:]) for s in solves]
    assert judge(History(alone, monte_carlo=True)).converged is converged
    assert judge(History(alone)).converged
    # Beside an impurity whose solver works, one repeat could be chance.
    assert judge(History(solves, monte_carlo=True)).converged is (converged or n_imp[-3] != n_imp[-1])
