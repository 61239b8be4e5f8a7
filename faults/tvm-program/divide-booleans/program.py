import torch


def model(x0):
    return x0.true_divide(True)


def inputs():
    return [(torch.tensor([[False, False]]),)]
