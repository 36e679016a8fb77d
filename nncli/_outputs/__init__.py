"""Show, check and save a model's answers and outputs, for `nncli run`."""
