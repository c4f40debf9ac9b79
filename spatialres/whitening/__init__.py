"""Whiteners: ways to apply W, with WᵀW = R⁻¹, without ever inverting R."""
