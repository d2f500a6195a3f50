"""Independent frames of one phase, at a fixed volume."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from libsigio.units import Floats
from sigmelt.numerics.series import statistical_inefficiency

from .cells import FEWEST_LIQUID_ATOMS, Cell, equal_axes, supercell
from .dynamics import Conditions, Piston, State
from .material import NoResult
from .phases import MOLTEN, WHOLE, has_changed, liquid_cube, settle, structure_changed
from .simulation import Block, Lab, Leg, columns

_SETTLING = 10
_MEASURED = 60
_PILOT = 30
_ATTEMPTS = 4
_FEWEST_SHAPED = 80
# Between frames of a liquid, the mean square displacement over (V/N)^(2/3) grows by at least this.
_RENEWAL = 0.3
_LONGEST_STRIDE = 100


@dataclass(frozen=True)
class Request:
    """With no pressure, the volume is that of the material's crystal."""

    liquid: bool
    temperature_K: float
    pressure_GPa: float | None
    n_atoms: int
    n_frames: int


class Sample(NamedTuple):
    cells: list[Cell]
    spacing_ps: float
    temperature_K: float
    pressure_GPa: float


class _WrongPhase(Exception):
    pass


def sample(lab: Lab, request: Request) -> Sample:
    """Raises NoResult if the phase does not last. A rare change, as small cells have, only restarts it."""
    if request.liquid and request.n_atoms < FEWEST_LIQUID_ATOMS:
        reason = (
            f"a periodic cell of {request.n_atoms} atoms cannot be liquid; use {FEWEST_LIQUID_ATOMS} or more"
        )
        raise NoResult("wrong_phase", reason)
    cells: list[Cell] = []
    blocks: list[Block] = []
    box = None
    failures = 0
    number = 0
    while True:
        number += 1
        before = len(cells)
        try:
            if request.liquid:
                start = liquid_cube(lab, f"melt {number}", request.n_atoms, request.temperature_K)
            else:
                start = State.at_rest(supercell(lab.material.crystal, request.n_atoms))
            box = box or _box(lab, request, f"box {number}", start)
            leg = lab.leg(f"frames {number}", _fitted(start, box))
            for cell, stride in _frames(leg, request):
                cells.append(cell)
                blocks += leg.blocks[-stride:]
                left = request.n_frames - len(cells)
                lab.report(f"{len(cells)} of {request.n_frames} frames", left * stride, len(cell))
                if not left:
                    run = columns(blocks)
                    means = run.temperature_K.mean(), run.pressures_GPa.mean()
                    return Sample(cells, stride * lab.block_fs / 1000, *map(float, means))
        except _WrongPhase as wrong:
            # The last frames may be on their way out of the phase.
            del cells[max(before, len(cells) - 2) :]
            failures = 1 if len(cells) - before >= 10 else failures + 1
            if failures == _ATTEMPTS:
                raise wrong.args[0] from None


def _box(lab: Lab, request: Request, name: str, start: State) -> Cell:
    """Return the start, stretched to the mean cell at the requested state."""
    if request.pressure_GPa is None and request.liquid:
        return start.cell
    lab.announce("finding the cell at that state")
    wanted = start.cell
    # The shape of a few atoms wanders too far to be averaged.
    if len(wanted) < _FEWEST_SHAPED and not request.liquid:
        start = State.at_rest(supercell(lab.material.crystal, 100))
    piston = (
        Piston.SHAPE if request.pressure_GPa is None else Piston.VOLUME if request.liquid else Piston.LENGTHS
    )
    conditions = Conditions(request.temperature_K, piston, request.pressure_GPa or 0)
    leg = lab.leg(name, start)
    settle(leg, conditions)
    run = columns([_checked(leg, conditions, request) for _ in range(_MEASURED)])
    strains = run.extents_A.mean(axis=0) / start.cell.extents_A
    shaped = wanted.stretched(strains if request.liquid else _symmetrised(strains, lab))
    return shaped.stretched(run.volume_A3.mean() ** (1 / 3) / shaped.spacing_A)


def _symmetrised(strains: Floats, lab: Lab) -> Floats:
    """Average over the axes that symmetry makes equal: a small cell's shape is noisy."""
    equal = equal_axes(lab.material.crystal)
    return np.asarray(equal @ strains / equal.sum(axis=1))


def _fitted(state: State, box: Cell) -> State:
    return replace(state, cell=state.cell.stretched(box.extents_A / state.cell.extents_A))


def _frames(leg: Leg, request: Request) -> Iterator[tuple[Cell, int]]:
    """Yield frames without end, each with the number of blocks between them."""
    leg.lab.announce("sampling")
    conditions = Conditions(request.temperature_K)
    leg.run(conditions, _SETTLING)
    for _ in range(_PILOT):
        _checked(leg, conditions, request)
    due = 0
    while True:
        # Slow motions show only as the run grows.
        if len(leg.blocks) >= due:
            stride = _stride(columns(leg.blocks[_SETTLING:]), request)
            due = len(leg.blocks) * 5 // 4
        for left in reversed(range(stride)):
            _checked(leg, conditions, request, keep=not left)
        yield leg.log.kept[len(leg.blocks)], stride


def _stride(run: Block, request: Request) -> int:
    """Return the blocks after which the energy is forgotten, and a liquid's atoms have moved on."""
    blocks = max(2, 1.5 * statistical_inefficiency(run.potential_eV))
    if request.liquid:
        rate = (run.wandered[-1] - run.wandered[0]) / (len(run.wandered) - 1)
        if not rate * _LONGEST_STRIDE > _RENEWAL:
            reason = f"at {request.temperature_K:.0f} K the liquid is a glass: it does not flow"
            raise NoResult("wrong_phase", reason)
        blocks = max(blocks, _RENEWAL / rate)
    return min(math.ceil(blocks), _LONGEST_STRIDE)


def _checked(leg: Leg, conditions: Conditions, request: Request, keep: bool = False) -> Block:
    block = leg.advance(conditions, keep)
    at = f"at {request.temperature_K:.0f} K in {len(leg.start)} atoms"
    # Order comes and goes in a small liquid. Leaving those moments out would bias the sample.
    if request.liquid and columns(leg.blocks[-5:]).solid.mean() > 4 * MOLTEN:
        raise _WrongPhase(NoResult("wrong_phase", f"the liquid freezes {at}; use more atoms, or more heat"))
    if not request.liquid and columns(leg.blocks[-3:]).solid.mean() < WHOLE:
        raise _WrongPhase(NoResult("wrong_phase", f"the solid melts {at}; lower the temperature"))
    if not request.liquid and has_changed(leg.blocks):
        raise _WrongPhase(structure_changed(request.temperature_K))
    return block
