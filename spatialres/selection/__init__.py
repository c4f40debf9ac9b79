"""Choosing a covariance model for a study, and inference that allows for the choice."""
