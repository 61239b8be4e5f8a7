"""Einsums on sparse tensors, with NumPy as the reference."""
