"""Ported modules train under torch.distributed as it is."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

import opregistry

EXAMPLES = Path(__file__).parents[2] / "examples"

WORKER = """
import sys, torch, torch.distributed as dist
folder, rank = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=2)
module, images, labels = torch.load(f"{folder}/job.pt", weights_only=False)
parallel = torch.nn.parallel.DistributedDataParallel(module)
torch.nn.functional.cross_entropy(parallel(images[rank::2]), labels[rank::2]).backward()
torch.save([each.grad for each in module.parameters()], f"{folder}/gradients{rank}.pt")
dist.destroy_process_group()
"""


def test_two_processes_get_the_gradients_of_one(tmp_path):
    module = opregistry.load(EXAMPLES / "shapes", outputs="fc_output").to_torch().train()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    images, labels = torch.rand(8, 3, 32, 32) * 255, torch.arange(8) % 4
    torch.save((module, images, labels), tmp_path / "job.pt")

    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, tmp_path, str(rank)], env=environment)
        for rank in range(2)
    ]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()

    nn.functional.cross_entropy(module(images), labels).backward()
    for rank in range(2):
        gradients = torch.load(tmp_path / f"gradients{rank}.pt")
        torch.testing.assert_close(
            gradients, [each.grad for each in module.parameters()], atol=1e-5, rtol=1e-4
        )


def test_the_example_learns_its_new_task():
    example = runpy.run_path(str(EXAMPLES / "fine_tune.py"))
    network = example["with_new_head"]()
    example["train"](network, steps=40, device="cpu")
    assert example["accuracy"](network, "cpu") > 0.9
