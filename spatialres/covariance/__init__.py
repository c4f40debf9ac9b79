"""The terms of the covariance model: their parameters, and no data."""

from spatialres.covariance import composite as composite  # Gives structures their + and *.
