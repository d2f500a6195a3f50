"""From a rattled frame's energy to that of its lattice: the work of rhea-correct."""
