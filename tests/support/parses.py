"""Counts how often model files are parsed."""

from nncli.parsers import onnx, tflite


def record_parses(monkeypatch):
    """Return a list that gets a file's name each time that either parser reads it."""
    names = []

    def spy_on(module, function):
        parse = getattr(module, function)

        def counted(request, net):
            names.append(request.path.name)
            return parse(request, net)

        monkeypatch.setattr(module, function, counted)

    spy_on(onnx, "parse_onnx")
    spy_on(tflite, "parse_tflite")
    return names
