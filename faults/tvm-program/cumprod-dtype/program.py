import torch


def model(x0):
    return x0.cumprod(-2)


def inputs():
    return [(torch.tensor([[3, 3], [4, 4]], dtype=torch.int8),)]
