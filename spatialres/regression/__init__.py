"""From a formula to a fit: design, likelihood, search, inference and prediction."""
