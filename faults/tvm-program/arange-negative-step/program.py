import torch


def model(x0):
    t0 = torch.arange(0, -3, -1)
    return torch.div(x0, t0)


def inputs():
    return [(torch.tensor([9.0, 1.0, 3.0]),)]
