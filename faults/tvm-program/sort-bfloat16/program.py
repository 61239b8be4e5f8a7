import torch


def model(x0):
    return x0.msort()


def inputs():
    return [(torch.tensor([[[4.0, -4.0], [-2.0, 2.0]], [[3.0, 2.0], [3.0, -3.0]]], dtype=torch.bfloat16),)]
