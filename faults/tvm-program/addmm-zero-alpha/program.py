import torch


def model(x0, x1, x2):
    return x0.addmm(x1, x2, alpha=-0.0)


def inputs():
    return [
        (
            torch.tensor([-17.0, -21.0]),
            torch.tensor([[0.0, -1.0], [-2.0, 0.0]]),
            torch.tensor([[8.0, 7.0], [1.0, 4.0]]),
        ),
    ]
