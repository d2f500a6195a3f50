"""Atomic files, locks, scratch folders and checkpoints."""
