import torch


def model(x0, x1):
    x0[x1] = 0.1
    return x0


def inputs():
    return [(torch.tensor([-2.0, 3.0]), torch.tensor([True, True]))]
