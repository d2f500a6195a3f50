"""Molecular dynamics: cells, integrator, thermostat, barostat and phase analysis."""
