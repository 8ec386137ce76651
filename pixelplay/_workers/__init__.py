"""W workers of B environments each, learning one shared network."""
