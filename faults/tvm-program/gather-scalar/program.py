import torch


def model(x0, x1):
    return x0.gather(0, x1)


def inputs():
    return [(torch.tensor(4.0), torch.tensor([0]))]
