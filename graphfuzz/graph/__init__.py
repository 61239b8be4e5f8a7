"""Cases that are ONNX graphs."""

MAX_ELEMENTS = 2**27  # of one tensor, by default; here, so that reading it does not import torch
