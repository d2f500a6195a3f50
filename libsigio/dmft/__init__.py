"""A DFT+DMFT run, apart from the code that made it: its history, settings and orbitals."""
