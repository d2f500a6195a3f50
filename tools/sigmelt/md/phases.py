"""Making one phase, and checking that it still is that phase."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from .cells import Cell, supercell
from .dynamics import Conditions, Piston, State
from .material import NoResult
from .simulation import Block, Lab, Leg

# Shares of the atoms that count as solid.
MOLTEN, WHOLE = 0.15, 0.8
_MOST_FOREIGN = 0.3


def has_changed(blocks: Sequence[Block], lasting: int = 10) -> bool:
    """Tell whether the solid is no longer its crystal. A hot one shows other structures for moments."""
    return bool(np.mean([block.foreign for block in blocks[-lasting:]]) > _MOST_FOREIGN)


def structure_changed(temperature_K: float) -> NoResult:
    reason = f"the solid turns into another structure near {temperature_K:.0f} K"
    return NoResult("structure_changed", f"{reason}; try another lattice, or more atoms")


def settle(leg: Leg, conditions: Conditions) -> None:
    """Run until the temperature has reached the bath's, and then long enough for the volume to follow."""
    sides = set[bool]()
    while len(sides) < 2 and len(leg.blocks) < 60:
        sides.add(leg.advance(conditions).temperature_K > conditions.temperature_K)
    leg.run(conditions, 10)


def melted(lab: Lab, name: str, start: State, first: Conditions) -> tuple[State, float]:
    """Heat until all that is not frozen is liquid, and no further. Also return that temperature."""
    leg = lab.leg(name, start)
    share = 0 if first.frozen is None else len(first.frozen) / len(start.cell)
    for temperature_K in ((first.temperature_K or 0) * 1.04 ** np.arange(60)).tolist():
        block = leg.advance(replace(first, temperature_K=temperature_K))
        # A frozen face orders the layers next to it, however hot they are.
        if len(leg.blocks) > 3 and block.solid < share + MOLTEN * (1 - share) / 2:
            return leg.state, temperature_K
    raise NoResult("no_coexistence", f"the crystal does not melt, even at {temperature_K:.0f} K")


def liquid_cube(lab: Lab, name: str, n_atoms: int, near_K: float) -> State:
    """Return a hot liquid at the material's pressure or volume. In the crystal's box it would soon freeze."""
    crystal = lab.material.crystal
    pressure_GPa = lab.material.pressure_GPa
    cell = next(c for n in count() if len(c := supercell(crystal, round(n_atoms * 1.05**n))) >= n_atoms)
    # Kept from expanding, a crystal can need five times its melting point.
    piston = Piston.FIXED if pressure_GPa is None else Piston.VOLUME
    # Far hotter than need be, a liquid nearly boils and is slow to return.
    from_K = np.clip(1.2 * near_K, 0.4 * lab.material.lindemann_K, 0.9 * lab.material.lindemann_K)
    first = Conditions(float(from_K), piston, pressure_GPa or 0)
    state, hot_K = melted(lab, name, State.at_rest(cell), first)
    edge_A = state.cell.spacing_A * n_atoms ** (1 / 3)
    chosen = np.sort(np.random.default_rng(0).permutation(len(cell))[:n_atoms])
    state = State(
        Cell(state.cell.vectors_A, state.cell.positions_A[chosen]), state.momenta[chosen], np.zeros(3)
    )
    # In small steps, so that no two atoms are pushed into each other.
    strains = np.log(edge_A / state.cell.extents_A)
    steps = int(abs(strains).max() / 0.06) + 1
    for step in range(steps):
        leg = lab.leg(
            f"{name}, shaping {step}", replace(state, cell=state.cell.stretched(np.exp(strains / steps)))
        )
        leg.advance(Conditions(hot_K))
        state = leg.state
    return state
