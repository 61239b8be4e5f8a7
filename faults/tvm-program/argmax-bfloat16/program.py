import torch


def model(x0):
    return x0.argmax(0)


def inputs():
    return [(torch.tensor([[0.0, 4.0], [4.0, 1.0]], dtype=torch.bfloat16),)]
