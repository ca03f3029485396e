"""Gives the MXNet shape classifier a new head, and trains it to tell rings from discs and crosses.

python examples/fine_tune.py
torchrun --standalone --nproc-per-node 2 examples/fine_tune.py
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import opregistry

CLASSES = ("disc", "ring", "cross")
SIDE = 32


def drawings(count, device):
    """Random pictures and their labels. A DataLoader with a DistributedSampler would stand here."""
    labels = torch.randint(len(CLASSES), (count,))
    centres = torch.empty(2, count, 1, 1).uniform_(0.4, 0.6) * SIDE
    radii = torch.empty(count, 1, 1).uniform_(0.25, 0.4) * SIDE
    down = (torch.arange(SIDE)[:, None] - centres[0]).abs() / radii
    across = (torch.arange(SIDE) - centres[1]).abs() / radii
    distance = torch.hypot(down, across)
    disc = distance < 1
    masks = torch.stack([disc, disc & (distance > 0.6), disc & (torch.minimum(down, across) < 0.25)])
    background, ink = torch.rand(2, count, 3, 1, 1) * 110
    images = torch.where(masks[labels, range(count), None], ink + 145, background)
    return images.to(device), labels.to(device)


def with_new_head():
    # Cut before the softmax, as torch's cross entropy takes logits.
    network = opregistry.load(Path(__file__).with_name("shapes"), outputs="fc_output").to_torch()
    network.fc = nn.Linear(network.fc.in_features, len(CLASSES))
    return network


def train(network, steps, device):
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.02)
    network.train()
    for _ in range(steps):
        images, labels = drawings(32, device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()


@torch.no_grad()
def accuracy(network, device):
    images, labels = drawings(300, device)
    return (network.eval()(images).argmax(1) == labels).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--save", type=Path, help="where to write the trained state_dict")
    arguments = parser.parse_args()

    rank, local_rank = int(os.environ.get("RANK", 0)), int(os.environ.get("LOCAL_RANK", 0))
    on_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device("cuda", local_rank) if on_gpus else torch.device("cpu")
    # Each process draws other pictures. DistributedDataParallel gives them all the first one's head.
    torch.manual_seed(rank)
    network = with_new_head().to(device)

    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if on_gpus else "gloo", device_id=device if on_gpus else None)
        train(nn.parallel.DistributedDataParallel(network), arguments.steps, device)
        dist.destroy_process_group()
    else:
        train(network, arguments.steps, device)

    if rank == 0:
        print(f"accuracy on new pictures: {accuracy(network, device):.1%}")
        if arguments.save:
            torch.save(network.state_dict(), arguments.save)


if __name__ == "__main__":
    main()
