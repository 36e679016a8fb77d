"""The runtime loads and runs a graph of layers, and knows no file format and no terminal.

A graph goes through `optimizer`, is divided among the `backends` by `loading`, and is run by
`execution`. Each stage imports only earlier ones.
"""
