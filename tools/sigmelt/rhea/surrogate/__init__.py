"""The many-body linear model that is cross-fitted to the frames being corrected."""
