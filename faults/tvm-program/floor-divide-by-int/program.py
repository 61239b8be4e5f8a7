import torch


def model(x0):
    return x0 // -2


def inputs():
    return [(torch.tensor([[4.0], [-4.0]]),)]
