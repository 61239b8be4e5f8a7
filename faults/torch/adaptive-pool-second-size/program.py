import torch
import torch.nn.functional as F


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    return F.adaptive_avg_pool2d(x0, (None, 7))


def inputs():
    return [(randint(-4, 5, (2, 2, 2), seed=45).float(),), (randint(-4, 5, (3, 3, 3), seed=47).float(),)]
