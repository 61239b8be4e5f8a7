import torch


def model(x0, x1):
    x0[1:-1, 0] += x1
    return x0


def inputs():
    return [(torch.tensor([[5.0, 1.0]]), torch.tensor(4.0))]
