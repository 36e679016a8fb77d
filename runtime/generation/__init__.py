"""Runs a decoder-only language model a token at a time."""
