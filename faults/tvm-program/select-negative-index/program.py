import torch


def model(x0):
    return x0.select(-1, -1)


def inputs():
    return [(torch.tensor([[[2.0, 2.0], [0.0, 0.0]], [[0.0, 2.0], [2.0, 0.0]]]),)]
