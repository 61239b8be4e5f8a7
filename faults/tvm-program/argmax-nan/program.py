from math import inf, nan

import torch


def model(x0):
    return x0.argmax(0)


def inputs():
    return [(torch.tensor([[-0.25, -0.25, 2.75, nan], [-0.25, 0.75, 2.75, -0.25]]),)]
