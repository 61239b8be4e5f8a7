import torch


def model(x0):
    return x0.cumsum(0)


def inputs():
    return [(torch.zeros((0,)),)]
