"""Plain torch bodies: the float64 oracle, other devices, and the ONNX form."""
