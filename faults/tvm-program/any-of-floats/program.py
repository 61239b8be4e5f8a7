import torch


def model(x0):
    return x0.any(0)


def inputs():
    return [(torch.tensor([[4.0, -4.0], [-2.0, 2.0]]),)]
