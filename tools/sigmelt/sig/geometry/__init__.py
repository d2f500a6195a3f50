"""Comparing structures: neighbours, alignment, and searches among fingerprints."""
