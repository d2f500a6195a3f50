"""From a labeller and a crystal to a melting point with its error budget."""
