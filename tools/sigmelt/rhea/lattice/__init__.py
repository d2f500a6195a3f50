"""Parent lattices, and the mapping of a frame's atoms onto their sites."""
