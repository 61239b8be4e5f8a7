import torch


def model(x0):
    return x0.median()


def inputs():
    return [(torch.tensor([[-75.0, 126.0], [284.0, -37.0]], dtype=torch.bfloat16),)]
