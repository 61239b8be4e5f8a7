from math import inf, nan

import torch


def model(x0, x1):
    return x1 // x0


def inputs():
    return [
        (
            torch.tensor([[[[1.0], [-2.0]], [[-2.0], [inf]]], [[[-0.0], [-2.0]], [[nan], [1.0]]]]),
            torch.tensor([[[[0.0, 1.0], [-4.0, 1.0]], [[3.0, -3.0], [-2.0, 1.0]]]]),
        ),
    ]
