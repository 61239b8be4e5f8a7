import torch


def model(x0, x1):
    return x1.clamp(min=x0)


def inputs():
    return [(torch.tensor([[[[2.0]]]]), torch.tensor([[[5.0, 6.0], [1.0, 6.0]], [[8.0, 2.0], [3.0, 6.0]]]))]
