"""Solid-liquid coexistence: build a hot and a cold two-phase cell, equilibrate them, and run NPH or NVE.

A cell whose temperature is off the melting point melts or freezes, and the latent heat brings it back. The
two-phase cell, and all of --paper, follow Appendix E of "Learning and retrieval for warm-starting
charge-self-consistent DFT+DMFT". docs/melting-methods.md has the steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats
from sigmelt.md.barostat import Barostat
from sigmelt.md.cells import Cell, first_of_each, supercell, whole_formulas
from sigmelt.md.dynamics import Conditions, State
from sigmelt.md.material import NoResult
from sigmelt.md.phases import SLOWEST_FLOW, SOLID_ABOVE, flow, has_transformed, melt, structure_changed
from sigmelt.md.simulation import Block, Simulation, Stage, columns

from .congruence import incongruence
from .estimate import Estimate, estimate, short_estimate
from .pilot import Pilot, is_glass

# The cell's length, normal to the interfaces, over its width. The time to a given error grows with the
# length, so only a small cell is slender: it needs so many spacings to keep its interfaces apart.
_LEAST_ELONGATION = 1.5
_PAPER_ELONGATION = 3.0
_LENGTH_IN_SPACINGS = 21
# The solid fraction at the start. At one enthalpy, these are about 2.5% too hot and too cold.
_SIDES = {"hot": 0.62, "cold": 0.44}
_ATTEMPTS = 6
# Factors on the guess: to start melting one half, and for a new attempt if the solid melted or transformed.
_SUPERHEATED = 1.6
_AFTER_MELTING = 0.85
_AFTER_TRANSFORMING = 1.03
# And if the liquid did not flow, which a guess that is far too cold could cause.
_AFTER_GLASS = 1.15
# For the time left: the usual blocks of building both cells, and of a production run.
_BUILDING_BLOCKS = 35
_USUAL_BLOCKS = 1000
# The thermostat's relative change of temperature per change of the solid fraction.
_FEEDBACK_GAIN = 1.5
# Equilibration ends when the solid fraction is steady, and this near to the one that is aimed for.
_FRACTION_TOLERANCE = 0.04
# A crystal that grows slowly looks steady. If it has come this much nearer, it gets more time.
_LEAST_APPROACH = 0.01
# A phase is gone past the first; past the second on average, its two interfaces feel each other.
_LEAST_FRACTION = 0.1
_LEAST_MEAN_FRACTION = 0.27
# The blocks for which the two sides take turns.
_ROUND = 10
# A thin slab can pass through another structure and come back, in up to so many blocks.
_LASTING = 60
_MOST_MEAN_FOREIGN = 0.2
_CHANGED = "the solid changed its structure"
# The statistical error over the temperature, unless the plan names one.
_DEFAULT_ERROR = 0.003
PAPER_STEP_FS = 0.5
_PAPER_THERMALISATION_PS = 8
_PAPER_RUN_PS = 25
_PAPER_AVERAGE_PS = 5


@dataclass(frozen=True)
class Plan:
    """What to simulate, and when to stop. `constant_volume` is NVE in place of NPH."""

    pressure_GPa: float
    n_atoms: int
    constant_volume: bool = False
    paper: bool = False
    # None is 0.3% of the temperature.
    error_K: float | None = None
    max_ps: float = 5000.0

    @property
    def elongation(self) -> float:
        """The cell's length over its width."""
        needed = (_LENGTH_IN_SPACINGS**3 / self.n_atoms) ** 0.5
        return _PAPER_ELONGATION if self.paper else min(max(needed, _LEAST_ELONGATION), _PAPER_ELONGATION)


class Production(NamedTuple):
    """The production runs, which have no thermostat, and the melting point from them."""

    stages: list[Stage]
    estimate: Estimate
    warning: str | None = None

    @property
    def kept_blocks(self) -> list[Block]:
        """All blocks that are averaged."""
        return [block for stage in self.stages for block in stage.blocks[self.estimate.discarded :]]

    @property
    def kept(self) -> Block:
        """Their columns."""
        return columns(self.kept_blocks)


class _PhaseLost(Exception):
    """A phase vanished or changed, and this temperature should do better.

    If it has happened `chances` times, the run ends with the `verdict`.
    """

    def __init__(self, what: str, better_K: float, verdict: NoResult | None = None, chances: int = 2) -> None:
        self.what = what
        self.better_K = better_K
        self.verdict = verdict
        self.chances = chances


def coexist(simulation: Simulation, plan: Plan, pilot: Pilot) -> Production:
    """Return converged runs of both phases, starting again where one is lost. Or raise NoResult."""
    guess_K = pilot.guess_K
    losses = list[str]()
    for number in range(1, _ATTEMPTS + 1):
        after = f", as {losses[-1]}" if losses else ""
        simulation.announce(
            f"building the two phases at {guess_K:.0f} K{after}", _BUILDING_BLOCKS, plan.n_atoms
        )
        try:
            return _Attempt(simulation, plan, pilot, number, guess_K).run()
        except _PhaseLost as lost:
            losses.append(lost.what)
            if lost.verdict and losses.count(lost.what) >= lost.chances:
                raise lost.verdict from None
            guess_K = lost.better_K
        # Once or twice can be the chance of a thin slab.
        if losses.count(_CHANGED) > 2:
            raise structure_changed(guess_K)
    reason = f"{' or '.join(sorted(set(losses)))} in each of {_ATTEMPTS} attempts"
    raise NoResult("no_coexistence", reason + ("; try more atoms" if plan.n_atoms < 5000 else ""))


@dataclass(frozen=True)
class _Attempt:
    simulation: Simulation
    plan: Plan
    pilot: Pilot
    number: int
    guess_K: float

    def run(self) -> Production:
        solid = self._solid()
        sides = {"single": 0.5} if self.plan.paper else _SIDES
        stages = [
            self._stage(f"{side} steering", self._two_phases(solid, side, sides[side])) for side in sides
        ]
        self._equilibrate(stages, list(sides.values()))
        starts, conditions = self._common_enthalpy(stages)
        stages = [self._stage(f"{side} release", start) for side, start in zip(sides, starts, strict=True)]
        step = f"in steps of {self.pilot.step_fs:.2g} fs"
        n_atoms = len(solid.cell)
        self.simulation.announce(
            f"running {n_atoms} atoms with no thermostat, {step}", _USUAL_BLOCKS, n_atoms
        )
        if self.plan.paper:
            return self._as_the_paper(stages[0], conditions)
        return self._until_converged(stages, conditions)

    def _stage(self, stage: str, start: State | Cell) -> Stage:
        return self.simulation.stage(f"{stage} {self.number}", start)

    def _blocks(self, duration_ps: float) -> int:
        return max(1, round(1000 * duration_ps / self.simulation.block_fs))

    def _at(self, temperature_K: float) -> Conditions:
        return Conditions(
            temperature_K, Barostat.ANISOTROPIC, self.plan.pressure_GPa, step_fs=self.pilot.step_fs
        )

    def _solid(self) -> State:
        # The static crystal decides the repeats, so that they are the same for every seed.
        cell = supercell(self.simulation.material.crystal, self.plan.n_atoms, self.plan.elongation)
        stage = self._stage("solid", cell.stretched(self.pilot.crystal.spacing_A / cell.spacing_A))
        n_blocks = self._blocks(_PAPER_THERMALISATION_PS) if self.plan.paper else 8
        solid = stage.run(self._at(self.guess_K), n_blocks)
        if solid.solid_fraction[-1] < SOLID_ABOVE:
            raise _PhaseLost("the solid vanished", _AFTER_MELTING * self.guess_K)
        if has_transformed(stage.blocks):
            raise _PhaseLost(_CHANGED, _AFTER_TRANSFORMING * self.guess_K)
        return stage.state

    def _two_phases(self, solid: State, side: str, fraction: float) -> State:
        """Freeze the lower part, give the rest the liquid's volume, melt it and cool it again."""
        vectors_A = solid.cell.vectors_A.copy()
        positions_A = solid.cell.wrapped_A
        interface_A = fraction * vectors_A[2, 2]
        # Whole formula units, so that the liquid starts with the crystal's composition.
        counts = whole_formulas(solid.cell, round(fraction * len(solid.cell)))
        frozen = first_of_each(solid.cell, np.argsort(positions_A[:, 2]), counts)
        for heights_A in (positions_A[:, 2], vectors_A[2:, 2]):
            heights_A += np.maximum(heights_A - interface_A, 0) * (self.pilot.expansion - 1)
        start = Cell(vectors_A, positions_A, solid.cell.numbers)
        first = Conditions(_SUPERHEATED * self.guess_K, frozen=frozen)
        hot, _ = melt(self.simulation, f"{side} melt {self.number}", replace(solid, cell=start), first)
        stage = self._stage(f"{side} cooling", hot)
        stage.run(Conditions(self.guess_K, frozen=frozen), 3)
        return replace(stage.state, strain_rates=np.zeros(3))

    def _equilibrate(self, stages: list[Stage], fractions: list[float]) -> None:
        """Run NPT with feedback: a thermostat that warms as the solid grows settles at the melting point."""
        # The longer the cell, the longer its interfaces take to move its temperature.
        cell = stages[0].start
        window = max(_ROUND, round(cell.extents_A[2] / cell.spacing_A / 4))
        centre_K = self.guess_K
        due = 4 * window
        last_miss = 0.0
        self.simulation.announce("steering the two phases to rest", len(stages) * due, len(cell))
        for done in range(1, 20 * window):
            for stage, fraction in zip(stages, fractions, strict=True):
                excess = stage.blocks[-1].solid_fraction - fraction if stage.blocks else 0
                stage.advance(self._at(centre_K * np.exp(_FEEDBACK_GAIN * excess)))
                self._check(stage, is_steered=True)
            shares = " and ".join(f"{stage.blocks[-1].solid_fraction:.0%}" for stage in stages)
            time = f"{done * self.simulation.block_ps:.0f} ps"
            news = f"after {time} of steering near {centre_K:.0f} K, the cells are {shares} solid"
            self.simulation.report(news, len(stages) * (due + window - done), len(cell))
            if done == due:
                self._check_flow(stages, 3 * window)
                recent = [columns(stage.blocks[-2 * window :]).solid_fraction for stage in stages]
                before, now = np.mean(recent, axis=0).reshape(2, -1).mean(axis=1) - np.mean(fractions)
                due += window
                if abs(now - before) > 0.003 + 0.5 / len(cell) ** 0.5:
                    continue
                if abs(now) < _FRACTION_TOLERANCE:
                    return
                if abs(now) > last_miss - _LEAST_APPROACH:
                    centre_K *= np.exp(_FEEDBACK_GAIN * now)
                last_miss = abs(now)
                due += 3 * window

    def _check(self, stage: Stage, is_steered: bool = False) -> None:
        if not _LEAST_FRACTION < stage.blocks[-1].solid_fraction < 1 - _LEAST_FRACTION:
            raise self._lost([stage])
        if len(stage.blocks) >= _LASTING and has_transformed(stage.blocks, _LASTING):
            raise _PhaseLost(_CHANGED, float(columns(stage.blocks[-_LASTING:]).temperature_K.mean()))
        if stage.start.is_compound and len(stage.blocks) >= 3 * _ROUND and len(stage.blocks) % _ROUND == 0:
            # Growth far below the melting point, as in steering, can trap disorder in a true compound.
            self._check_congruence(stage.blocks[-_LASTING:], False, 3 if is_steered else 2)

    def _check_congruence(self, blocks: list[Block], is_whole_run: bool, chances: int = 2) -> None:
        if verdict := incongruence(blocks, self.simulation.material.crystal, is_whole_run):
            what = "the solid lost its order" if verdict.status == "disordered" else "the phases parted"
            raise _PhaseLost(what, float(columns(blocks[-_ROUND:]).temperature_K.mean()), verdict, chances)

    def _check_flow(self, stages: list[Stage], n_blocks: int) -> None:
        if np.mean([flow(stage.blocks[-n_blocks:]) for stage in stages]) < SLOWEST_FLOW:
            now_K = float(columns(stages[0].blocks[-n_blocks:]).temperature_K.mean())
            raise _PhaseLost("the liquid did not flow", _AFTER_GLASS * now_K, is_glass(now_K))

    def _lost(self, stages: list[Stage]) -> _PhaseLost:
        recent = columns([block for stage in stages for block in stage.blocks[-5:]])
        phase = "solid" if recent.solid_fraction.mean() < 0.5 else "liquid"
        return _PhaseLost(f"the {phase} vanished", float(recent.temperature_K.mean()))

    def _common_enthalpy(self, stages: list[Stage]) -> tuple[list[State], Conditions]:
        """Give the sides one enthalpy, or one energy and cell, so that they relax to the same state."""
        recent = columns([block for stage in stages for block in stage.blocks[-2 * _ROUND :]])
        enthalpy_eV = float(recent.conserved_eV.mean())
        conditions = replace(self._at(0), temperature_K=None, conserved_eV_per_atom=enthalpy_eV)
        if not self.plan.constant_volume:
            return [stage.state for stage in stages], conditions
        extents_A = recent.extents_A.mean(axis=0)
        starts = [stage.state.with_extents(extents_A) for stage in stages]
        energy_eV = enthalpy_eV - self.plan.pressure_GPa * GPA_EV_PER_A3 * recent.volume_A3.mean()
        return starts, replace(conditions, barostat=Barostat.NONE, conserved_eV_per_atom=energy_eV)

    def _rounds(self, stages: list[Stage], conditions: Conditions) -> Iterator[Floats]:
        """Yield the temperatures so far, shape (n_sides, n_blocks), after every few blocks."""
        temperatures_K = np.empty((len(stages), 0))
        while True:
            for stage in stages:
                for _ in range(_ROUND):
                    stage.advance(conditions, keep=_is_shown(len(stage.blocks)))
                    self._check(stage)
            new_K = [columns(stage.blocks[-_ROUND:]).temperature_K for stage in stages]
            yield (temperatures_K := np.hstack([temperatures_K, new_K]))

    def _until_converged(self, stages: list[Stage], conditions: Conditions) -> Production:
        """Return the runs once they have converged and have the error asked for, or the time is up."""
        rounds = self._rounds(stages, conditions)
        due = 4 * _ROUND
        for done in count(_ROUND, _ROUND):
            temperatures_K = next(rounds)
            over = done >= self._blocks(self.plan.max_ps)
            if done < due:
                continue
            found = estimate(temperatures_K, len(stages[0].start))
            due = min(int(1.02 * done), self._blocks(self.plan.max_ps))
            production = Production(stages, found)
            wanted_K = self.plan.error_K or _DEFAULT_ERROR * found.tm_K
            if done >= 100 and abs(production.kept.solid_fraction.mean() - 0.5) > 0.5 - _LEAST_MEAN_FRACTION:
                raise self._lost(stages)
            time = f"{done * self.simulation.block_ps:.0f} ps"
            if not found.unconverged and production.kept.foreign_fraction.mean() > _MOST_MEAN_FOREIGN:
                raise _PhaseLost(_CHANGED, found.tm_K)
            if not found.unconverged and stages[0].start.is_compound:
                self._check_congruence(production.kept_blocks, is_whole_run=True)
            if not found.unconverged and found.error_K <= wanted_K:
                return production
            if over and found.unconverged:
                reason = f"after {time} {found.unconverged}; raise --max-time to go on"
                raise NoResult("not_converged", reason)
            if over:
                warning = f"the statistical error is above {wanted_K:.3g} K, as --max-time ran out"
                return production._replace(warning=warning)
            left = min(found.blocks_needed(done, wanted_K), self._blocks(self.plan.max_ps)) - done
            state = f"after {time} the mean is {found.tm_K:.0f} ± {found.error_K:.0f} K"
            state += f", but {found.unconverged}" if found.unconverged else ""
            self.simulation.report(state, 2 * left, len(stages[0].start))
        raise AssertionError

    def _as_the_paper(self, stage: Stage, conditions: Conditions) -> Production:
        total = self._blocks(_PAPER_RUN_PS)
        averaged = self._blocks(_PAPER_AVERAGE_PS)
        for done in range(total):
            stage.advance(conditions, keep=_is_shown(done))
            self._check(stage)
            conditions = replace(conditions, conserved_eV_per_atom=None)
            news = f"{done * self.simulation.block_ps:.0f} ps are done"
            self.simulation.report(news, total - done, len(stage.start))
        found = short_estimate(columns(stage.blocks).temperature_K, averaged, len(stage.start))
        return Production([stage], found)


def _is_shown(done: int) -> bool:
    """Frames for the trajectory: eight for each doubling of the time, after the first 80 blocks."""
    return done % (_ROUND << max(0, (done // (8 * _ROUND)).bit_length() - 1)) == 0
