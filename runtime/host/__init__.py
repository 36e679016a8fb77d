"""This package deals with the operating system and the process, so that the rest is portable."""
