import torch


def model(x0, x1, x2):
    return torch.cat([x1, x2, x0])


def inputs():
    return [(torch.tensor([9.0, 1.0]), torch.tensor([2.0, 0.0]), torch.tensor([-4, 2], dtype=torch.int8))]
