import torch


def model(x0):
    return x0.isfinite()


def inputs():
    return [(torch.tensor(9.0),)]
