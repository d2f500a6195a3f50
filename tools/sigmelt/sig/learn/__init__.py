"""The learned self-energy: features, fits, validation and prediction."""
