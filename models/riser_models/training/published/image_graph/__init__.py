"""Writes an image network as an ONNX graph that gives the same answers for much less work."""
