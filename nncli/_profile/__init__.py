"""Make what `nncli profile` prints and saves.

`report.py` builds one JSON document, and every other format is made from that.
"""
