"""Writes a smaller and faster copy of a float model, by post-training quantization.

`job.py` runs the stages in order. They see a file only as an `EditableGraph`, so all but the
readers and writers serve both formats. docs/development/quantization.md explains the method.
"""
