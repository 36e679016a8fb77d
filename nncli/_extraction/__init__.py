"""Cuts some operators out of a model's file, as a model of their own in the same format.

It works on the file's operators and not on nncli's graph, so another engine can load the result,
and an operator that nncli cannot run can be cut out too.
"""
