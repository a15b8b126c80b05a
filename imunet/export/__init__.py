"""ONNX writer and runner."""

CONTRACT_VERSION = 2  # of the inputs, outputs and metadata of exported files
