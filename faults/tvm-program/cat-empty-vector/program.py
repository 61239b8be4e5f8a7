import torch


def model(x0, x1):
    return torch.cat([x0, x1])


def inputs():
    return [(torch.zeros((0,)), torch.tensor([[1.0, 2.0], [0.0, 2.0]]))]
