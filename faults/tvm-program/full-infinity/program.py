from math import inf, nan

import torch


def model(x0):
    return x0.new_full((), inf)


def inputs():
    return [(torch.tensor([[4.0, 9.0]]),)]
