"""The whole-trip model as one ONNX file."""
