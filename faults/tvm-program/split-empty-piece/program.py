import torch


def model(x0):
    t0, t1, t2 = torch.split(x0, [0, 1, 4])
    return t0


def inputs():
    return [(torch.tensor([1.0, 8.0, 6.0, 9.0, 4.0]),)]
