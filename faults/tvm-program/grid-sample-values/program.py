import torch
import torch.nn.functional as F


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0, x1):
    return F.grid_sample(x0, x1)


def inputs():
    return [(randint(-4, 5, (2, 2, 2, 2), seed=0).float(), randint(-4, 5, (2, 2, 2, 2), seed=1).float())]
