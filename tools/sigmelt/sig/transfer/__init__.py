"""Carrying a self-energy from a finished run to a new one."""
