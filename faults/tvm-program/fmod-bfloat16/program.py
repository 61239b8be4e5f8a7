import torch


def model(x0, x1):
    return torch.fmod(x1, x0)


def inputs():
    return [(torch.tensor(5.0, dtype=torch.bfloat16), torch.tensor(5.0, dtype=torch.bfloat16))]
