import torch


def model(x0, x1, x2):
    x0.index_copy_(2, x2, x1)
    return x0


def inputs():
    return [
        (
            torch.tensor([[[0.0, -2.0], [2.0, 0.0], [-2.0, -2.0]], [[1.0, -3.0], [4.0, -2.0], [0.0, 3.0]]]),
            torch.tensor([[[2.0], [0.0], [2.0]], [[0.0], [1.0], [0.0]]]),
            torch.tensor([0]),
        ),
    ]
