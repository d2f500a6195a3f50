"""Cells, dynamics and phase analysis, for sampling, coexistence and audits."""
