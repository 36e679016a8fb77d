"""Runs a language model for many sequences at once. It knows token ids and KV caches, but no text.

A decoder reads tokens into the state of each sequence, and gives logits. A search chooses tokens
from those, and the scheduler steps all the searches together. docs/development/generation.md has
the design.
"""
