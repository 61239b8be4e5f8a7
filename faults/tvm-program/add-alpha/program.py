import torch


def model(x0, x1):
    return torch.add(x1, x0, alpha=3)


def inputs():
    return [(torch.tensor([[4.0, -4.0], [-2.0, 2.0]]), torch.tensor(3.0))]
