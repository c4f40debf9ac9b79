"""The whole loop in one call, and its HTML page."""
