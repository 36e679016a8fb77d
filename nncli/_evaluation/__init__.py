"""Measure how often classifiers are right on labelled data, for `nncli evaluate`."""
