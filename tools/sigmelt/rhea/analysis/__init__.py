"""What is done with lattice labels: gating, references, the hull, ranking and export."""
