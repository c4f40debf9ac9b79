"""Frames and files to checked arrays: coordinates, CRS, times and groups."""
