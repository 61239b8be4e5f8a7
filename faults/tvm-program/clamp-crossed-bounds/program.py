import torch


def model(x0):
    return x0.clamp(3, 2)


def inputs():
    return [(torch.tensor([[9.0, 1.0], [3.0, 7.0]]),)]
