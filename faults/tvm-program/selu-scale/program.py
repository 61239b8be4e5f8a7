import torch
import torch.nn.functional as F


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    return F.selu(x0)


def inputs():
    return [(randint(-300, 301, (2, 2, 2, 2), seed=24).float(),)]
