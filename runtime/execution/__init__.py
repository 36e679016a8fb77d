"""Runs a loaded network: checks its inputs, runs its stages, and hands over its results.

Backends see only segments. The code here goes from one segment to the next, and does the control
flow and state that no backend has taken.
"""
