import torch


def model(x0):
    return x0.clamp_max(x0)


def inputs():
    return [(torch.tensor([[4, 9], [3, 0]], dtype=torch.uint8),)]
