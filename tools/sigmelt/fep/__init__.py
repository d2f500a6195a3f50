"""Free-energy perturbation (FEP): the shift of a melting point from one potential to another."""
