"""A trained agent, away from its training: loading it, asking it, showing it."""
