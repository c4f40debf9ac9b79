"""Files, frames, formulas and sites: from what a user has to checked arrays."""
