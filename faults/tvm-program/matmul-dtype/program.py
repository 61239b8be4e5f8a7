import torch


def model(x0, x1):
    return x0 @ x1


def inputs():
    return [(torch.ones(2, 3).half(), torch.ones(3, 2).half())]
