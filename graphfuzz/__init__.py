"""Finds bugs in deep-learning compilers."""
