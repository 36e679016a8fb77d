"""Runs a loaded network: its inputs, stages, control flow, state and results."""
