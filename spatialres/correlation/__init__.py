"""Correlation structures in space and time: frozen parameters, and no data."""
