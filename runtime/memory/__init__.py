"""Who owns weights, and where tensors lie in an arena."""
