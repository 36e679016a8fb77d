"""Answer HTTP requests with pipelines and generators, for `nncli serve`.

A request passes `guard.py`, and `endpoint.py` gives it a thread. There a handler, which is plain
blocking code, calls a model of `models.py`. `server.py` lists the handlers by route.
"""
