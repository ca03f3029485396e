"""A split forward pass must give what the plain one gives, whatever it has replayed before."""

import gc
import weakref

import pytest
import torch

from opregistry.backends.torch.serving.segment import MOST_GRAPHS, Context
from opregistry.backends.torch.serving.splitting import SplitForward

PROGRAMS = {
    "straight": """
        y = (x * 2 + 1).relu_()
        return y.sum(0), y.t() @ y
    """,
    "a size from the data": """
        y = (x * 2 + 1).tanh()
        z = y[y[:, 0] > 0]
        n = z.shape[0]
        z = (z * n + 1).exp()
        return z, y
    """,
    "swapped variables": """
        a = x
        b = x + 1
        for step in range(5):
            c = (a + b).sin() * 2
            a = b
            b = c
        return a, b
    """,
    "many variables": """
        a = x
        b = x + 1
        c = (x * 2).long()
        for step in range(6):
            d = (a + b + c).sin() + x
            a = b
            b = d
            c = c + 1
        return a, c
    """,
    "the last round but one": """
        now = x
        last = x
        for step in range(4):
            new = (now * 3).cos() + 1
            k = new.sum().item()
            last = now
            now = new
        return last - now,
    """,
    "an old result read late": """
        old = x
        for step in range(4):
            new = (x * 3).cos() + old.mean()
            k = new.sum().item()
            x = (new - old).abs() + 1
            old = new
        return x,
    """,
    "collected steps": """
        steps = []
        for step in range(4):
            x = (x * 3).sin() + 1
            steps.append(x)
            x = x + step
        return torch.stack(steps),
    """,
    "a branch and a break": """
        going = True
        while going:
            x = (x * x + 1).sqrt()
            if x.min() > 2:
                break
            if x[0, 0] > 1.5:
                y = x.log().exp() * 1.1
            else:
                y = x
            x = y
            going = (x.max() < 4).item()
        return x,
    """,
}


def both_forms(body, device):
    source = "class Model(torch.nn.Module):\n    def forward(self, x):" + body
    namespace = {"torch": torch}
    exec(source, namespace)
    module = namespace["Model"]()
    return module, SplitForward(source, Context(module, namespace, torch.empty(0, device=device).device))


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_results_match_as_shapes_alternate(body, device, replays):
    module, split = both_forms(body, device)
    for rows in [3, 3, 5, 3, 5, 5, 3, 5]:
        x = torch.randn(rows, 4, device=device)
        torch.testing.assert_close(split(x), list(module(x)))
    assert replays


def test_the_graphs_that_are_kept_are_few_and_the_common_ones(device, replays):
    _, split = both_forms(PROGRAMS["straight"], device)
    for rows in [*range(1, 30)] * 3:
        split(torch.randn(rows, 4, device=device))
    assert len(replays) == MOST_GRAPHS
    for _ in range(20):
        split(torch.randn(99, 4, device=device))
    alive = list(map(weakref.ref, replays))
    replays.clear()
    gc.collect()
    assert len(alive) == MOST_GRAPHS + 1 and alive[-1]() is not None
    assert sum(each() is not None for each in alive) == MOST_GRAPHS


def test_a_capture_that_fails_harms_nothing(device, replays):
    if device == "cpu":
        pytest.skip("only CUDA refuses a wait")
    body = """
        y = (x * 2 + 1).relu() + (torch.cuda.current_stream().synchronize() or 0)
        return y,
    """
    module, split = both_forms(body, device)
    for _ in range(4):
        x = torch.randn(3, 4, device=device)
        torch.testing.assert_close(split(x), list(module(x)))
    assert not replays
