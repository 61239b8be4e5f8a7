import torch


def model(x0, x1):
    return torch.masked.argmax(x0, mask=x1)


def inputs():
    return [(torch.tensor([[4.0, -4.0], [-2.0, 2.0]]), torch.tensor([[False, False], [False, False]]))]
