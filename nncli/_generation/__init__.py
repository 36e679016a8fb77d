"""Generation for users: the public Generator, and the text that goes in and comes out.

The Generator deals only in token ids, so it needs no tokenizer. Text is for `nncli generate`.
"""
