import torch


def model(x0, x1, x2):
    x0.index_put_((x1,), x2)
    return x0


def inputs():
    return [(torch.tensor([[-33.0, -4.0]]), torch.tensor([-1]), torch.tensor([1.0, 1.0]))]
