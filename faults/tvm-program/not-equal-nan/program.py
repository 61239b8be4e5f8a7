from math import inf, nan

import torch


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    return x0.ne(2)


def inputs():
    return [
        (
            torch.tensor([nan, -0.0, 0.0, 1.0, -2.0, 3.0], dtype=torch.float32).take(randint(0, 6, (2, 2, 2, 2), seed=26)),
        ),
    ]
