"""The verdict on a run (`convergence/1`), and the comparison of runs of one structure."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from libsigio.codes.registry import Code, code_of
from libsigio.convergence import Rule, branch_difference, judge, residual
from libsigio.dmft.dft_settings import settings_difference
from libsigio.dmft.runs import GridSigma
from libsigio.errors import Exit, InputError
from libsigio.formats.sigma import Setup
from libsigio.formats.verdict import Verdict
from libsigio.state import same_state, state_of
from libsigio.storage.activity import is_running
from libsigio.storage.files import display_name
from libsigio.structure import structure_hash


@dataclass(frozen=True)
class Assessed:
    """A verdict, with what is needed to compare it with others."""

    verdict: Verdict
    setup: Setup | None  # None for a log that stands alone
    n_sites: int


def final_sigma(path: Path, code: Code) -> GridSigma | None:
    """Return a run's last self-energy; None if it is missing, or half written whatever the log says."""
    try:
        return code.read_sigma(path)
    except InputError:
        return None


def assess(path: Path, rule: Rule = Rule(), failure: str | None = None) -> Assessed:
    """Judge a run folder or a log. `failure` is what a supervisor saw go wrong that the log does not show."""
    name, code = code_of(path)
    history = code.read_history(path)
    running = is_running(path, history)
    history = replace(history, failure=history.failure or failure)
    setup = None
    with suppress(InputError):
        setup = code.read_setup(path)
    judgement = judge(history, rule, final_sigma(path, code))
    solves = history.solves
    if not solves and not (running or history.failure):
        raise InputError(path, "there are no results: no impurity solve is logged", "Run the job first")
    last_eV = solves[-1].energy_eV if solves else None
    estimate = judgement.estimate if last_eV is not None else None
    verdict = Verdict(
        id=display_name(
            path.resolve().name if path.is_dir() else f"{path.resolve().parent.name}/{path.name}"
        ),
        source=display_name(path),
        code=name,
        structure_hash=structure_hash(setup.structure) if setup and setup.structure else None,
        converged=judgement.converged,
        reason=judgement.reason,
        running=running,
        sustained_from=judgement.sustained_from,
        rule_met_at=judgement.rule_met_at,
        solves=solves[-1].number if solves else 0,
        launches=history.launches,
        residuals=[residual(solve) for solve in solves],
        solve_numbers=[solve.number for solve in solves],
        energies_eV=[solve.energy_eV for solve in solves],
        energy_eV=last_eV,
        fixed_point_eV=estimate.value_eV if estimate else None,
        fixed_point_error_eV=estimate.error_eV if estimate else None,
        failed_solves=list(estimate.failed) if estimate else [],
        mu_eV=solves[-1].mu_eV if solves else None,
        occupancies=(list(solves[-1].n_imp) or None) if solves else None,
        tolerance=rule.tolerance,
        energy_tolerance_eV_per_site=rule.energy_tolerance_eV_per_site,
        error_eV_per_site=rule.error_eV_per_site,
    )
    return Assessed(verdict, setup, history.n_sites)


def mark_branches(runs: Sequence[Assessed]) -> list[str]:
    """Number the branches among converged runs of one structure and state, and describe distinct ones."""
    firsts = defaultdict[str, list[tuple[Verdict, Setup]]](list)
    messages = []
    for run in runs:
        verdict = run.verdict
        if not (verdict.converged and verdict.structure_hash and run.setup):
            continue
        known = firsts[verdict.structure_hash]
        state = state_of(run.setup)
        peers = [
            other
            for other, setup in known
            if same_state(state_of(setup), state) and not settings_difference(setup.dft, run.setup.dft)
        ]
        differences = [
            branch_difference(_at_fixed_point(other), _at_fixed_point(verdict), run.n_sites)
            for other in peers
        ]
        verdict.branch = 1 + [*differences, None].index(None)
        if verdict.branch > len(peers):
            known.append((verdict, run.setup))
        if verdict.branch > 1:
            verdict.branch_difference = f"from {peers[0].source}, {differences[0]}"
            messages.append(f"{verdict.source} and {peers[0].source} are distinct branches: {differences[0]}")
    return messages


def _at_fixed_point(verdict: Verdict) -> Verdict:
    """The last energies of two runs that alternate about one fixed point can be far apart."""
    return structs.replace(verdict, energy_eV=verdict.fixed_point_eV or verdict.energy_eV)


def summary(verdict: Verdict) -> str:
    """Return the verdict as one line for people."""
    word = {True: "converged", False: "not converged", None: "cannot be judged"}[verdict.converged]
    facts = [f"{verdict.source}: {word} after {verdict.solves} solves"]
    if verdict.running:
        facts.append("still running")
    if verdict.cpu_s:
        facts.append(f"{verdict.cpu_s:.1f} CPU s")
    if verdict.fixed_point_error_eV is not None:
        facts.append(f"{verdict.fixed_point_eV:.4f} ± {verdict.fixed_point_error_eV:.4f} eV")
    return f"{', '.join(facts)}: {verdict.reason}"


def overall(verdicts: Sequence[Verdict]) -> Exit:
    """Return the exit code: done if all have converged, running if the rest still may, and otherwise no."""
    open_runs = [verdict for verdict in verdicts if not verdict.converged]
    if not open_runs:
        return Exit.DONE
    return Exit.RUNNING if all(verdict.running for verdict in open_runs) else Exit.NO
