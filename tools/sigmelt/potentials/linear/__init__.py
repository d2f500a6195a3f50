"""Features of a many-body energy that is linear in its coefficients, for the surrogate and for screening."""
