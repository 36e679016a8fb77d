"""Runs a decoder-only language model: prefill of a prompt, then decode, a token at a time.

It knows token ids and KV caches, but no text. `decoder.py` serves models whose caches grow, as ONNX
exports have them, and `signatures.py` serves TFLite's caches of a fixed size.
"""
