"""Clean lattice labels from rattled and strained DFT frames."""
