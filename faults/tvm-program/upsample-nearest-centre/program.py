import torch.nn.functional as F
import torch


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    return F.upsample_nearest(x0, size=(1, 1))


def inputs():
    return [(randint(0, 3, (3, 1, 3, 3), seed=65).float(),)]
