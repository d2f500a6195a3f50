"""Training a NequIP model."""
