"""What the model sees of a site and of its self-energy."""
