import torch
import torch.nn.functional as F


def model(x0):
    return F.upsample_bilinear(x0, scale_factor=0.6)


def inputs():
    return [(torch.tensor([[[[2.0, 2.0], [-2.0, 0.0]], [[4.0, 3.0], [-4.0, 3.0]]]]),)]
