import torch
import torch.nn.functional as F


def model(x0):
    return F.avg_pool2d(x0, (6, 6), (3, 3), (2, 3), True, True, 2)


def inputs():
    return [(torch.tensor([[[[3.0, -2.0]], [[-1.0, 2.0]]], [[[-3.0, 3.0]], [[0.0, 0.0]]]]),)]
