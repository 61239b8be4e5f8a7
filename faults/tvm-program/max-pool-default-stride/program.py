import torch
import torch.nn.functional as F


def randint(low, high, shape, seed):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(seed))


def model(x0):
    t0, t1 = F.max_pool2d(x0, kernel_size=(3, 2), padding=1)
    return t0


def inputs():
    return [(randint(-4, 5, (2, 2, 2, 2), seed=0).float(),)]
