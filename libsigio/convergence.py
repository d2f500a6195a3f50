"""When a DFT+DMFT run has converged, and when two converged runs are distinct branches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

from .defaults import ENERGY_TOLERANCE_EV_PER_SITE, TOLERANCE
from .dmft.runs import GridSigma, History, Solve
from .dmft.stalls import mu_drift, repeated_results, unsolved

# Two passes in a row count only with this much room, which Monte Carlo noise does not use up.
MARGIN = 0.9
# Of the energy tolerance, so 20 meV per solve. In cold FeO runs that meet the rule, μ creeps by up to 13.
MU_DRIFT_SHARE = 0.5
# Runs on one branch differ by up to about half of these. Published branches differ by more.
BRANCH_ENERGY_EV_PER_SITE = 0.1
BRANCH_MU_EV = 0.15
BRANCH_OCCUPANCY = 0.1


@dataclass(frozen=True)
class Rule:
    tolerance: float = TOLERANCE
    energy_tolerance_eV_per_site: float = ENERGY_TOLERANCE_EV_PER_SITE


@dataclass(frozen=True)
class Judgement:
    """`converged` is None where the logs lack the occupancies and show nothing against the run."""

    converged: bool | None
    reason: str
    sustained_from: int | None = None
    rule_met_at: int | None = None


def residual(solve: Solve) -> float | None:
    """Return |n_imp - n_lat| on the worst site."""
    if not (solve.n_imp and solve.n_lat):
        return None
    return max(abs(imp - lat) for imp, lat in zip(solve.n_imp, solve.n_lat, strict=True))


def _change_eV(first: Solve, second: Solve, n_sites: int) -> float | None:
    """Return the change of the energy per site or, in a run that computes none, of μ."""
    if first.energy_eV is not None and second.energy_eV is not None:
        return abs(second.energy_eV - first.energy_eV) / n_sites
    if first.mu_eV is not None and second.mu_eV is not None:
        return abs(second.mu_eV - first.mu_eV)
    return None


def _passes(solve: Solve, tolerance: float) -> bool:
    value = residual(solve)
    return value is not None and value < tolerance


def live_rule_met(solves: Sequence[Solve], n_sites: int, rule: Rule) -> bool:
    """Say whether a run may stop after the last of `solves`, knowing nothing of later ones.

    The energy must be stationary, and either the last three solves pass, or the last two pass with a
    margin and the density has settled.
    """
    if len(solves) < 2:
        return False
    change_eV = _change_eV(solves[-2], solves[-1], n_sites)
    density = solves[-1].density_residual
    if change_eV is None or change_eV > rule.energy_tolerance_eV_per_site:
        return False
    if density is not None and density <= 1 and all(_passes(s, MARGIN * rule.tolerance) for s in solves[-2:]):
        return True
    return len(solves) >= 3 and all(_passes(solve, rule.tolerance) for solve in solves[-3:])


def judge(history: History, rule: Rule = Rule(), final: GridSigma | None = None) -> Judgement:
    """Apply the sustained criterion and the live rule to a whole run, whose last self-energy is `final`."""
    judgement = _judge_series(history, rule)
    if history.failure or not history.solves:
        return judgement
    if reason := (final and unsolved(final, history.monte_carlo)) or repeated_results(history):
        return Judgement(False, reason, judgement.sustained_from)
    if judgement.converged is not False and (reason := _mu_drift(history.solves, rule)):
        return replace(judgement, converged=False, reason=reason)
    return judgement


def _mu_drift(solves: Sequence[Solve], rule: Rule) -> str | None:
    return mu_drift(solves, MU_DRIFT_SHARE * rule.energy_tolerance_eV_per_site)


def _judge_series(history: History, rule: Rule) -> Judgement:
    solves = history.solves
    n_sites = history.n_sites
    if not solves:
        return Judgement(False, history.failure or "no impurity solve has finished")
    if all(residual(solve) is None for solve in solves):
        return _judge_without_occupancies(history, rule)
    solves = [solve for solve in solves if residual(solve) is not None]
    start = 1 + max((k for k, solve in enumerate(solves) if not _passes(solve, rule.tolerance)), default=-1)
    if start == len(solves):
        reason = f"the last residual, {residual(solves[-1]):.3f}, is not below {rule.tolerance:g}"
        return Judgement(False, history.failure or reason)
    streak = solves[start:]
    met = [
        solve for k, solve in enumerate(streak) if live_rule_met(streak[max(k - 2, 0) : k + 1], n_sites, rule)
    ]
    first = streak[0].number
    settled = (s for s in met if not _mu_drift(solves[: solves.index(s) + 1], rule))
    met_at = next((solve.number for solve in settled), None)
    if history.failure:
        return Judgement(False, history.failure, first)
    if not met:
        moving = len(streak) > 1 and not _stationary(streak[-2], streak[-1], n_sites, rule)
        reason = "the energy is still moving" if moving else "too few passing solves to tell"
        return Judgement(False, f"below {rule.tolerance:g} from solve {first}, but {reason}", first)
    # One noisy energy does not undo convergence; a drift away does.
    if not _stationary(met[-1], streak[-1], n_sites, rule, slack=2):
        return Judgement(False, f"the energy has moved again since solve {met[-1].number}", first, met_at)
    steady = (
        "energy is stationary" if streak[-1].energy_eV is not None else "μ is stationary (no energy logged)"
    )
    return Judgement(True, f"below {rule.tolerance:g} from solve {first}, and the {steady}", first, met_at)


def _stationary(first: Solve, second: Solve, n_sites: int, rule: Rule, slack: float = 1) -> bool:
    change_eV = _change_eV(first, second, n_sites)
    return change_eV is not None and change_eV <= slack * rule.energy_tolerance_eV_per_site


def _judge_without_occupancies(history: History, rule: Rule) -> Judgement:
    reason = "the lattice and impurity occupancies are not both logged, so the criterion cannot be applied"
    changes_eV = [_change_eV(*pair, history.n_sites) for pair in pairwise(history.solves[-2:])]
    if history.failure:
        return Judgement(False, history.failure)
    if history.solves[-1].number < 3:
        return Judgement(False, f"{reason}; and there are too few solves to tell")
    if any((change_eV or 0) > 2 * rule.energy_tolerance_eV_per_site for change_eV in changes_eV):
        return Judgement(False, f"{reason}; and the run is still moving")
    return Judgement(None, reason)


def worth_stopping(history: History, rule: Rule) -> bool:
    """Say whether to ask a job to end: it has converged, or will have if the solve under way holds steady.

    A code that looks for the request just as it logs an energy has to be asked before that energy is known.
    """
    if history.pending and history.solves:
        if _mu_drift(history.solves, rule):
            return False
        steady = replace(
            history.pending, energy_eV=history.solves[-1].energy_eV, mu_eV=history.solves[-1].mu_eV
        )
        # A density that is far from settled does not get there in one step.
        density = history.solves[-1].density_residual
        history = replace(history, solves=[*history.solves, replace(steady, density_residual=density)])
    return bool(judge(history, rule).converged)


class Outcome(Protocol):
    @property
    def energy_eV(self) -> float | None: ...
    @property
    def mu_eV(self) -> float | None: ...
    @property
    def occupancies(self) -> list[float] | None: ...


def branch_difference(first: Outcome, second: Outcome, n_sites: int) -> str | None:
    """Say how two results for one structure and state differ, or return None if they are one branch."""
    found = []
    for name, a, b, limit_eV in (
        ("energies", first.energy_eV, second.energy_eV, BRANCH_ENERGY_EV_PER_SITE * n_sites),
        ("chemical potentials", first.mu_eV, second.mu_eV, BRANCH_MU_EV),
    ):
        if a is not None and b is not None and abs(a - b) > limit_eV:
            found.append(f"the {name} differ by {abs(a - b):.3f} eV")
    ours = sorted(first.occupancies or [])
    theirs = sorted(second.occupancies or [])
    if ours and len(ours) == len(theirs):
        gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        if gap > BRANCH_OCCUPANCY:
            found.append(f"the occupancies differ by {gap:.3f}")
    return " and ".join(found) or None
