"""What `nncli.onnxruntime`, `nncli.litert` and `nncli exec` are made of."""
