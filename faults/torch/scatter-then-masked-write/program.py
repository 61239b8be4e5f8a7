import torch


def model(x0, x1, x2):
    x2.scatter_(0, x0, 3)
    x2[x1] = 5
    return x2


def inputs():
    return [
        (
            torch.tensor([[[[0, 0], [0, 0]], [[0, 0], [0, 0]]]]),
            torch.tensor([[[[False, True], [True, False]], [[False, True], [False, True]]]]),
            torch.tensor([[[[0.0, 1.0], [-3.0, -1.0]], [[-3.0, -1.0], [2.0, -2.0]]]]),
        ),
    ]
