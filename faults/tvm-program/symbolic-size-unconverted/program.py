import torch
import torch.nn.functional as F

OPTIONS = {"dynamic": True}


def model(x0):
    return F.adaptive_avg_pool3d(x0, (5, 7, None))


def inputs():
    return [(torch.tensor([[[[[2.0, -3.0], [2.0, 0.0]], [[-3.0, 4.0], [0.0, -3.0]]]]]),)]
