"""Self-energies: encode, view, select, retrieve, and write as a start."""
