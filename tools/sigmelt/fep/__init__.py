"""The free-energy audit of a melting point."""
