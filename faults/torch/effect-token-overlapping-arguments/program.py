from math import inf, nan

import torch


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0, x1, x2, x3):
    t0 = x0.hypot(x1)
    x0.add_(1)
    t1 = torch.linalg.tensorsolve(x2, x3)
    return t0, t1


def inputs():
    base16 = torch.tensor([nan, inf, 0.0, 1.0, -2.0, 3.0], dtype=torch.float32).take(randint(0, 6, (3,), seed=56))
    return [
        (
            base16[:-1],
            base16[1:],
            randint(-4, 5, (3, 3, 3, 3), seed=46).float(),
            randint(-4, 5, (3, 3), seed=5).float(),
        ),
    ]
