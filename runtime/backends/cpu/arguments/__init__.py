"""Describes what the kernels are given: their argument structs, and how they store each dtype."""
