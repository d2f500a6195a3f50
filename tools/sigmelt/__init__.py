"""Small commands that turn first-principles calculations into thermodynamics."""
