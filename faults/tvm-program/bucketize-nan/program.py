from math import inf, nan

import torch


def model(x0, x1):
    return torch.bucketize(x0, x1)


def inputs():
    return [
        (torch.tensor([[[-inf, 0.0], [nan, nan]], [[1.0, -0.0], [inf, -inf]]]), torch.tensor([0.0, 1.0])),
    ]
