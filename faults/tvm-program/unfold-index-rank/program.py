import torch
import torch.nn.functional as F


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    return F.unfold(x0, 1)


def inputs():
    return [(randint(1, 10, (2, 2, 2, 2), seed=57).float(),)]
