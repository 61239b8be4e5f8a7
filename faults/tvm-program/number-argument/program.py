import torch


def model(x0):
    return x0


def inputs():
    return [(0.5,)]
