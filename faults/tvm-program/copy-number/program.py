import torch


def model(x0):
    x0.copy_(0.25)
    return x0


def inputs():
    return [(torch.tensor([[[-6.0, -20.0]], [[-23.0, -18.0]]]),)]
