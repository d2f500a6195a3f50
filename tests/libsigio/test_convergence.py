import pytest
from hypothesis import given
from hypothesis import strategies as st

from libsigio.convergence import Rule, judge, live_rule_met, residual
from libsigio.runs import History, Solve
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
        (history([0.01, 0.01], density=0.1), True),
        (history([0.01, 0.01], density=5), False),
        (history([0.01, 0.048], density=0.1), False),
        (history([0.01] * 4, [0, 0.1, 0.2, 0.3]), False),
        (history([0.01] * 4, [0, 0, 0, 0.06]), True),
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
    ours = early_stops(runs, lambda solves: live_rule_met(solves, len(solves[0].n_imp), Rule()))
    assert (first[0], two[0], three[0], ours[0]) == (14, 11, 0, 0)
    assert ours[2] < three[2]
