import torch
import torch.nn.functional as F


def model(x0):
    return F.softmin(x0, dtype=torch.float64)


def inputs():
    return [(torch.tensor([4, 9], dtype=torch.uint8),)]
