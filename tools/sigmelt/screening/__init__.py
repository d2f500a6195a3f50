"""Finding the frames of a set whose labels contradict the rest. docs/screening.md has the method."""
