"""Whatever gives energies and forces, behind ASE's calculator interface."""
