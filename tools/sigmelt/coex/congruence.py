"""Whether a compound melts congruently: into one liquid of its own composition, from which it grows again."""

from collections.abc import Sequence

import numpy as np

from libsigio.units import Floats
from sigmelt.md.cells import Cell
from sigmelt.md.material import NoResult
from sigmelt.md.phases import MOST_DISORDER, MOST_FOREIGN
from sigmelt.md.simulation import Block, columns

# Of the melting point. In a 1:1 compound, the liquid is then five atomic percent off.
_WIDEST_PARTING = 0.01
# Of an element's own share. A minor element can part this far and hardly show in the measure above.
_MOST_ENRICHMENT = 0.3
# Warren and Cowley's parameter. A liquid that stays mixed has under 0.1, and two liquids over 0.5.
_MOST_CLUSTERING = 0.3
# Atoms of new solid, summed over the blocks. Fewer are a ripple of the interface, and show no order.
_FEWEST_NEW = 400
# Standard errors. That of the disorder of n atoms is about 1/√n.
_BEYOND_CHANCE = 2


def liquid_composition(run: Block) -> Floats:
    """Return the liquid's mean atomic fractions, in order of atomic number, shape (n_elements,)."""
    counts = run.liquid_counts.sum(axis=0)
    return np.asarray(counts / max(counts.sum(), 1))


def parting(run: Block, crystal: Cell) -> float:
    """Return Σ Δx²/x between the liquid and the crystal, which is about the relative shift of Tm.

    By the Gibbs-Konovalov rule, the shift is that times half the liquid's thermodynamic factor, over the
    entropy of melting in k.
    """
    return float(((liquid_composition(run) - crystal.composition) ** 2 / crystal.composition).sum())


def incongruence(blocks: Sequence[Block], crystal: Cell, is_whole_run: bool = True) -> NoResult | None:
    """Return why these blocks of a two-phase cell do not show the crystal melting at one temperature.

    In part of a run the same few atoms are new in every block, so their disorder must be beyond chance.
    """
    run = columns(blocks)
    near = f"near {run.temperature_K.mean():.0f} K"
    if run.liquid_clustering.mean() > _MOST_CLUSTERING:
        return NoResult("incongruent", f"{near} its liquid separates into two of other compositions")
    # Another crystal has no sites to compare with.
    is_own = run.foreign_fraction < MOST_FOREIGN
    # The slab's core cannot disorder without diffusion, so what counts is the solid that has grown since.
    n_new = run.n_new * is_own
    grown = np.average(run.new_disorder, weights=n_new) if n_new.sum() >= _FEWEST_NEW else 0
    if not is_whole_run and (grown - MOST_DISORDER) * n_new.mean() ** 0.5 < _BEYOND_CHANCE:
        grown = 0
    if (disorder := max(grown, np.mean(run.disorder * is_own))) > MOST_DISORDER:
        solid = "the newly grown solid" if disorder == grown else "the solid"
        cause = f"{near} {solid} is {min(disorder, 1):.0%} of the way to a random solid solution"
        other = "; domains of the order that are turned another way look the same, and depend on --seed"
        return NoResult("disordered", f"{cause}, and that melts over a range{other}")
    enrichment = abs(liquid_composition(run) / crystal.composition - 1).max()
    if parting(run, crystal) > _WIDEST_PARTING or enrichment > _MOST_ENRICHMENT:
        shares = zip(crystal.elements, liquid_composition(run), crystal.composition, strict=True)
        symbol, found, own = max(shares, key=lambda share: share[1] - share[2])
        cause = f"{near} the phases' compositions part, to {found:.0%} {symbol} in the liquid from {own:.0%}"
        return NoResult("incongruent", f"{cause}, so it melts over a range")
    return None
