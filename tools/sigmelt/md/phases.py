"""Making one phase, and checking that it still is that phase."""

from collections.abc import Sequence

import numpy as np

from .cells import Cell
from .dynamics import Conditions, State
from .lab import Block, Lab
from .material import NoResult

# Shares of the atoms that count as solid.
MOLTEN, WHOLE = 0.15, 0.8
_MOST_FOREIGN = 0.3
FEWEST_LIQUID_ATOMS = 32
# Hot crystals show other structures for moments, so a change must last this many blocks.
_LASTING = 10


def has_changed(blocks: Sequence[Block]) -> bool:
    """Tell whether the solid is no longer the crystal that it was built as."""
    return bool(np.mean([block.foreign for block in blocks[-_LASTING:]]) > _MOST_FOREIGN)


def structure_changed(temperature_K: float) -> NoResult:
    reason = f"the solid turns into another structure near {temperature_K:.0f} K; try another lattice, or more atoms"
    return NoResult("structure_changed", reason)


def melted(lab: Lab, name: str, start: State, from_K: float, frozen: np.ndarray | None = None) -> State:
    """Heat at fixed volume, where nothing can boil, until all that is not frozen is liquid."""
    leg, share = lab.leg(name, start), 0 if frozen is None else len(frozen) / len(start.cell)
    for temperature_K in from_K * 1.04 ** np.arange(60):
        block = leg.advance(Conditions(temperature_K, frozen=frozen))
        # A frozen face orders the layers next to it, however hot they are.
        if len(leg.blocks) > 3 and block.solid < share + MOLTEN * (1 - share) / 2:
            return leg.state
    raise NoResult("no_coexistence", f"the crystal does not melt, even at {temperature_K:.0f} K")


def liquid_from(lab: Lab, name: str, crystal: Cell) -> State:
    return melted(lab, name, State.at_rest(crystal.stretched(1.015)), 1.5 * lab.material.lindemann_K)
