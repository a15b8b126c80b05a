"""ONNX writer and runner."""
