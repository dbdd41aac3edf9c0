"""A bug that the cpu backend cannot show. This test passes there, and fails on an emulated NPU."""

import torch


def test_causal_mask(device):
    scores = torch.zeros(2, 2, device=device)
    mask = torch.full((2, 2), -torch.inf).triu(1)  # the bug: it lacks device=device
    assert (scores + mask).softmax(-1)[0].tolist() == [1, 0]
