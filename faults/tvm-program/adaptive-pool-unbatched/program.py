import torch
import torch.nn.functional as F


def model(x0):
    return F.adaptive_avg_pool1d(x0, 5)


def inputs():
    return [(torch.tensor([[4.0, -4.0], [-2.0, 2.0]]),)]
