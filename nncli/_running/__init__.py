"""`nncli run`: a pipeline's outcomes, sent to its gates, its files and its report."""
