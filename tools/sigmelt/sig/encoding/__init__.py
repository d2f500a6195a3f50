"""From a self-energy on a grid to Legendre coefficients, and back."""
