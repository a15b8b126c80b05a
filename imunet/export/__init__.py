"""ONNX writer and runner."""

CONTRACT_VERSION = 1  # of the inputs, outputs and metadata of exported files
