"""Cuts some operators out of a model's file, as a model of their own in the same format."""
