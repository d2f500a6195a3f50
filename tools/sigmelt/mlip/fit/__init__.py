"""What mlip-train does: prepare labelled frames, and fit a potential to them."""
