"""Calls from threads and from forked workers, and memory over many calls."""

import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import opregistry

EXAMPLE = Path(__file__).parents[2] / "examples" / "shapes"


def test_threads_share_operators_and_a_model():
    model, image = opregistry.load(EXAMPLE), np.load(EXAMPLE / "star.npy")
    kernel, lowering = opregistry.lookup("paddle::p_norm"), opregistry.lookup("mxnet::L2Normalization")

    def work(seed):
        x = np.random.default_rng(seed).random((40, 500 + seed), np.float32)
        tensor = torch.tensor(x)
        results = [kernel(x), lowering(x), kernel(tensor).numpy(), lowering(tensor).numpy()]
        return [*results, *model.run({"data": image * (seed + 1) / 24}, native=bool(seed % 2))]

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(work, range(24)))
    for seed, results in enumerate(together):
        assert all(map(np.array_equal, results, work(seed)))


class Norms(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return opregistry.lookup("paddle::p_norm")(np.full((300, 400), index, np.float32), porder=1)[0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_after_the_parent_used_its_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        opregistry.lookup("paddle::p_norm")(torch.ones(300, 400))
        loader = torch.utils.data.DataLoader(
            Norms(), num_workers=2, multiprocessing_context="fork", timeout=120
        )
        assert [batch.item() for batch in loader] == [0, 400, 800, 1200]
    finally:
        torch.set_num_threads(threads)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")
def test_memory_stays_flat():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    kernel, lowering = opregistry.lookup("paddle::p_norm"), opregistry.lookup("mxnet::L2Normalization")
    x = torch.rand(4, 300, requires_grad=True)
    array = x.detach().numpy()

    def calls(count):
        for _ in range(count):
            kernel(x, porder=np.inf).sum().backward()
            kernel(array)
            lowering(array)

    calls(500)
    before = resident_bytes()
    calls(10_000)
    assert resident_bytes() - before < 2 << 20
