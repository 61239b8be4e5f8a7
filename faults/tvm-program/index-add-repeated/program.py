import torch


def model(x0, x1, x2):
    x2.index_add_(2, x1, x0)
    return x2


def inputs():
    return [
        (
            torch.tensor([[[-4.0, 2.0], [4.0, -4.0]], [[4.0, -1.0], [-4.0, 0.0]]]),
            torch.tensor([0, 0]),
            torch.tensor([[[-4.0, 2.0], [4.0, -4.0]], [[4.0, -1.0], [-4.0, 0.0]]]),
        ),
    ]
