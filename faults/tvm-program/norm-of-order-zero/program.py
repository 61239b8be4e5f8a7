import torch


def model(x0):
    return x0.norm(0)


def inputs():
    return [(torch.tensor([[-4.0, 3.0], [1.0, -3.0]]),)]
