"""Ways to whiten errors and eliminate random effects, and the one function that chooses."""
