"""The coexistence protocol: build two cells of solid and liquid, release them, and wait."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from libsigio.units import GPA_EV_PER_A3, Floats
from sigmelt.md.cells import Cell, supercell
from sigmelt.md.dynamics import Conditions, Piston, State
from sigmelt.md.material import NoResult
from sigmelt.md.phases import WHOLE, has_changed, melted, structure_changed
from sigmelt.md.simulation import Block, Lab, Leg, columns

from .estimate import Estimate, estimate, short_estimate
from .scouting import Survey

ELONGATION = 3.0
# The solid's share at the start. Given the same enthalpy, the side with more solid is the hotter.
SIDES = {"hot": 0.62, "cold": 0.44}
_ATTEMPTS = 6
# The bath's relative change of temperature per change of the solid's share.
_STEERING = 1.5
# A phase is gone past the first; past the second on average, its two faces feel each other.
_LEAST_SHARE, _LEAST_MEAN_SHARE = 0.1, 0.27
_ROUND = 10
# A thin slab can pass through another structure and come back, in up to so many blocks.
_LASTING = 60
_MOST_MEAN_FOREIGN = 0.2
_CHANGED = "the solid changed its structure"
PAPER_STEP_FS = 0.5
_PAPER_THERMALISATION_PS = 8
_PAPER_RUN_PS = 25
_PAPER_AVERAGE_PS = 5


@dataclass(frozen=True)
class Plan:
    pressure_GPa: float
    n_atoms: int
    constant_volume: bool = False
    paper: bool = False
    # None is 0.3% of the temperature.
    error_K: float | None = None
    max_ps: float = 5000.0


class Release(NamedTuple):
    legs: list[Leg]
    estimate: Estimate
    warning: str | None = None

    @property
    def kept(self) -> Block:
        return columns([block for leg in self.legs for block in leg.blocks[self.estimate.discarded :]])


class _Lost(Exception):
    """A phase vanished or changed, and this temperature should do better."""

    def __init__(self, what: str, better_K: float) -> None:
        self.what = what
        self.better_K = better_K


def coexist(lab: Lab, plan: Plan, survey: Survey) -> Release:
    guess_K = survey.guess_K
    losses = list[str]()
    for number in range(1, _ATTEMPTS + 1):
        after = f"{losses[-1]}; " if losses else ""
        lab.announce(f"{after}building the two phases at {guess_K:.0f} K")
        try:
            return _Attempt(lab, plan, survey, number, guess_K).run()
        except _Lost as lost:
            losses.append(lost.what)
            guess_K = lost.better_K
        # Once or twice can be the chance of a thin slab.
        if losses.count(_CHANGED) > 2:
            raise structure_changed(guess_K)
    reason = f"{' or '.join(sorted(set(losses)))} in each of {_ATTEMPTS} attempts"
    raise NoResult("no_coexistence", reason + ("; try more atoms" if plan.n_atoms < 5000 else ""))


@dataclass(frozen=True)
class _Attempt:
    lab: Lab
    plan: Plan
    survey: Survey
    number: int
    guess_K: float

    def run(self) -> Release:
        solid = self._solid()
        sides = {"single": 0.5} if self.plan.paper else SIDES
        legs = [self._leg(f"{side} steering", self._two_phases(solid, side, sides[side])) for side in sides]
        self._steer(legs, list(sides.values()))
        starts, conditions = self._levelled(legs)
        legs = [self._leg(f"{side} release", start) for side, start in zip(sides, starts, strict=True)]
        self.lab.announce(f"released {len(solid.cell)} atoms, with a step of {self.survey.step_fs:.2g} fs")
        return self._as_the_paper(legs[0], conditions) if self.plan.paper else self._wait(legs, conditions)

    def _leg(self, stage: str, start: State | Cell) -> Leg:
        return self.lab.leg(f"{stage} {self.number}", start)

    def _blocks(self, duration_ps: float) -> int:
        return max(1, round(1000 * duration_ps / self.lab.block_fs))

    def _at(self, temperature_K: float) -> Conditions:
        return Conditions(temperature_K, Piston.LENGTHS, self.plan.pressure_GPa, step_fs=self.survey.step_fs)

    def _solid(self) -> State:
        # The static crystal decides the repeats, so that they are the same for every seed.
        cell = supercell(self.lab.material.crystal, self.plan.n_atoms, ELONGATION)
        leg = self._leg("solid", cell.stretched(self.survey.crystal.spacing_A / cell.spacing_A))
        solid = leg.run(
            self._at(self.guess_K), self._blocks(_PAPER_THERMALISATION_PS) if self.plan.paper else 8
        )
        if solid.solid[-1] < WHOLE:
            raise _Lost("the solid vanished", 0.85 * self.guess_K)
        if has_changed(leg.blocks):
            raise _Lost(_CHANGED, 1.03 * self.guess_K)
        return leg.state

    def _two_phases(self, solid: State, side: str, share: float) -> State:
        """Freeze the lower part, give the rest the liquid's volume, melt it and cool it again."""
        vectors_A = solid.cell.vectors_A.copy()
        positions_A = solid.cell.fractions @ vectors_A
        face_A = share * vectors_A[2, 2]
        for heights_A in (positions_A[:, 2], vectors_A[2:, 2]):
            heights_A += np.maximum(heights_A - face_A, 0) * (self.survey.expansion - 1)
        frozen = np.flatnonzero(positions_A[:, 2] < face_A)
        start = Cell(vectors_A, positions_A)
        name = f"{side} melt {self.number}"
        hot, _ = melted(
            self.lab, name, replace(solid, cell=start), Conditions(1.6 * self.guess_K, frozen=frozen)
        )
        leg = self._leg(f"{side} cooling", hot)
        leg.run(Conditions(self.guess_K, frozen=frozen), 3)
        return replace(leg.state, strain_rates=np.zeros(3))

    def _steer(self, legs: list[Leg], shares: list[float]) -> None:
        """A bath that warms as the solid grows comes to rest at the melting point, whatever the guess."""
        # The longer the cell, the longer its interfaces take to move its temperature.
        cell = legs[0].start
        window = max(_ROUND, round(cell.extents_A[2] / cell.spacing_A / 4))
        centre_K = self.guess_K
        due = 4 * window
        for done in range(1, 20 * window):
            for leg, share in zip(legs, shares, strict=True):
                excess = leg.blocks[-1].solid - share if leg.blocks else 0
                leg.advance(self._at(centre_K * np.exp(_STEERING * excess)))
                self._check(leg)
            if done == due:
                solid = np.mean([columns(leg.blocks[-2 * window :]).solid for leg in legs], axis=0)
                before, now = solid.reshape(2, -1).mean(axis=1) - np.mean(shares)
                due += window
                if abs(now - before) > 0.003 + 0.5 / len(cell) ** 0.5:
                    continue
                if abs(now) < 0.04:
                    return
                centre_K = centre_K * np.exp(_STEERING * now)
                due = due + 3 * window

    def _check(self, leg: Leg) -> None:
        if not _LEAST_SHARE < leg.blocks[-1].solid < 1 - _LEAST_SHARE:
            raise self._lost([leg])
        if len(leg.blocks) >= _LASTING and has_changed(leg.blocks, _LASTING):
            raise _Lost(_CHANGED, float(columns(leg.blocks[-_LASTING:]).temperature_K.mean()))

    def _lost(self, legs: list[Leg]) -> _Lost:
        recent = columns([block for leg in legs for block in leg.blocks[-5:]])
        phase = "solid" if recent.solid.mean() < 0.5 else "liquid"
        return _Lost(f"the {phase} vanished", float(recent.temperature_K.mean()))

    def _levelled(self, legs: list[Leg]) -> tuple[list[State], Conditions]:
        """Give the sides one enthalpy, or one energy and cell, so that they relax to the same state."""
        recent = columns([block for leg in legs for block in leg.blocks[-2 * _ROUND :]])
        enthalpy_eV = float(recent.conserved_eV.mean())
        conditions = replace(self._at(0), temperature_K=None, held_eV_per_atom=enthalpy_eV)
        if not self.plan.constant_volume:
            return [leg.state for leg in legs], conditions
        extents_A = recent.extents_A.mean(axis=0)
        starts = [
            replace(leg.state, cell=leg.state.cell.stretched(extents_A / leg.state.cell.extents_A))
            for leg in legs
        ]
        work_eV = self.plan.pressure_GPa * GPA_EV_PER_A3 * recent.volume_A3.mean()
        return starts, replace(conditions, piston=Piston.FIXED, held_eV_per_atom=enthalpy_eV - work_eV)

    def _rounds(self, legs: list[Leg], conditions: Conditions) -> Iterator[Floats]:
        """Yield the temperatures so far, shape (n_sides, n_blocks), after every few blocks."""
        temperatures_K = np.empty((len(legs), 0))
        while True:
            for leg in legs:
                for _ in range(_ROUND):
                    leg.advance(conditions, keep=_is_shown(len(leg.blocks)))
                    self._check(leg)
            new_K = [columns(leg.blocks[-_ROUND:]).temperature_K for leg in legs]
            yield (temperatures_K := np.hstack([temperatures_K, new_K]))

    def _wait(self, legs: list[Leg], conditions: Conditions) -> Release:
        rounds = self._rounds(legs, conditions)
        due = 4 * _ROUND
        for done in count(_ROUND, _ROUND):
            temperatures_K = next(rounds)
            over = done >= self._blocks(self.plan.max_ps)
            if done < due:
                continue
            found = estimate(temperatures_K, len(legs[0].start))
            due = min(int(1.02 * done), self._blocks(self.plan.max_ps))
            release = Release(legs, found)
            wanted_K = self.plan.error_K or 0.003 * found.tm_K
            if done >= 100 and abs(release.kept.solid.mean() - 0.5) > 0.5 - _LEAST_MEAN_SHARE:
                raise self._lost(legs)
            time = f"{done * self.lab.block_fs / 1000:.0f} ps"
            if not found.doubt and release.kept.foreign.mean() > _MOST_MEAN_FOREIGN:
                raise _Lost(_CHANGED, found.tm_K)
            if not found.doubt and found.error_K <= wanted_K:
                return release
            if over and found.doubt:
                raise NoResult("not_converged", f"after {time} {found.doubt}; raise --max-time to go on")
            if over:
                return release._replace(
                    warning=f"the statistical error is above {wanted_K:.3g} K, as --max-time ran out"
                )
            left = min(found.blocks_needed(done, wanted_K), self._blocks(self.plan.max_ps)) - done
            state = f"{time}: {found.tm_K:.0f} ± {found.error_K:.0f} K" + (
                f", but {found.doubt}" if found.doubt else ""
            )
            self.lab.report(state, 2 * left, len(legs[0].start))
        raise AssertionError

    def _as_the_paper(self, leg: Leg, conditions: Conditions) -> Release:
        total = self._blocks(_PAPER_RUN_PS)
        averaged = self._blocks(_PAPER_AVERAGE_PS)
        for done in range(total):
            leg.advance(conditions, keep=_is_shown(done))
            self._check(leg)
            conditions = replace(conditions, held_eV_per_atom=None)
            self.lab.report(f"{done * self.lab.block_fs / 1000:.0f} ps", total - done, len(leg.start))
        return Release([leg], short_estimate(columns(leg.blocks).temperature_K, averaged, len(leg.start)))


def _is_shown(done: int) -> bool:
    """Frames for the trajectory: eight for each doubling of the time, after the first 80 blocks."""
    return done % (_ROUND << max(0, (done // (8 * _ROUND)).bit_length() - 1)) == 0
