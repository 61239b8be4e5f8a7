import torch


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0, x1, x2):
    x0.add_(1)
    return x0.reshape(x1, 2, x2)


def inputs():
    return [
        (randint(1, 10, (4, 2, 2, 4), seed=82).float()[..., 0, :], 4, 4),
        (randint(1, 10, (5, 2, 2, 5), seed=84).float()[..., 0, :], 5, 5),
    ]
