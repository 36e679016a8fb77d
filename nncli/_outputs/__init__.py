"""What `nncli run` shows, checks and saves of a model's answers and outputs."""
