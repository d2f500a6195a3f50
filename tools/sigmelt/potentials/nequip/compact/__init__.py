"""Two-layer networks with few channels, whose vectors run over edges instead of channels."""
