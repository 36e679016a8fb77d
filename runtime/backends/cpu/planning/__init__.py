"""Builds the plan of a segment: its steps, their tiles, and the layout of its arena."""
