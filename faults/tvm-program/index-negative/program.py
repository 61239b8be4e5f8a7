import torch


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0, x1):
    return x0[:, x1]


def inputs():
    return [(randint(-4, 5, (3, 3, 3), seed=88).float(), randint(-1, 3, (3,), seed=1))]
