"""Measures the time of each layer, and the processor's peak to set it against."""
