"""Evidence of correlation in residuals: ACF and PACF, tests, Moran's I and envelopes."""
