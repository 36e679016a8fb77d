"""How often classifiers are right on labelled data."""
