"""Times a loaded network, and shows its intermediate tensors."""
