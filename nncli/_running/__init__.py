"""Send a pipeline's outcomes to the gates, files and report of `nncli run`.

`job.py` has the loop, and the other modules each have one of its stages.
"""
