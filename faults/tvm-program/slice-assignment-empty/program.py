import torch


def model(x0, x1):
    t0 = x1[1]
    x0[-1:, None, -1:] += t0
    return t0


def inputs():
    return [(torch.zeros((0, 2)), torch.tensor([[5.0], [9.0]]))]
