"""Melting points by solid-liquid coexistence, and the curve through them."""
