"""Runs a model on many files with Ray Data, on this machine or on a cluster.

    python examples/map_with_ray.py MODEL photos/*.jpg -o outputs
    python examples/map_with_ray.py MODEL /shared/photos/*.jpg -o /shared/outputs --address auto --workers 64

Each file is an image, a .npy or a .npz, and its outputs go to a .npz of its own. It needs `ray[data]`. On a
cluster, every node needs opregistry, and must see the model, the files and the output folder at these paths.
"""

import argparse
import os
import site
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import opregistry


class Worker:
    """Ray makes one for each process, so the model is loaded once there."""

    def __init__(self, path, device):
        self.model, self.device = opregistry.load(path), device
        self.reader = self.model.input_reader()

    def __call__(self, row):
        try:
            outputs = self.model.run(self.reader.read(row["file"]), device=self.device)
            opregistry.save_arrays(row["out"], zip(self.model.output_names, outputs, strict=True))
        except opregistry.Error as error:
            return {"file": row["file"], "error": str(error)}
        return {"file": row["file"], "error": ""}


@contextmanager
def private_ray():
    """Settings with which a new Ray listens on the loopback address alone, and reports to nobody."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the cloud providers' metadata servers, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            PYTHONUSERBASE=site.getuserbase(),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        yield {"address": "local", "include_dashboard": False}


def map_model(model, rows, workers, device, **cluster):
    import ray

    with ray.init(**cluster):
        return (
            ray.data.from_items(rows)
            .map(
                Worker,
                fn_constructor_args=(str(model.absolute()), device),
                compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
                num_gpus=int(device != "cpu"),
            )
            .take_all()
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("-o", "--out", type=Path, required=True, help="the folder for the outputs")
    parser.add_argument("--address", help="a Ray cluster's, or auto. The default starts Ray on this machine")
    parser.add_argument("--workers", type=int, default=2, help="the most copies of the model that run")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    files = [file.absolute() for file in arguments.files]
    outs = [arguments.out.absolute() / f"{file.name}.npz" for file in files]
    if len(set(outs)) < len(outs) or not set(outs).isdisjoint(files):
        parser.error("two files share a name, or an output would replace one of them")
    try:
        opregistry.load(arguments.model)
    except opregistry.Error as error:
        parser.error(str(error))

    rows = [{"file": str(file), "out": str(out)} for file, out in zip(files, outs, strict=True)]
    job = arguments.model, rows, arguments.workers, arguments.device
    if arguments.address:
        results = map_model(*job, address=arguments.address)
    else:
        with private_ray() as cluster:
            results = map_model(*job, **cluster)
    failed = [row for row in results if row["error"]]
    for row in failed:
        print(f"{row['file']}: {row['error']}", file=sys.stderr)
    print(f"Ran {len(results) - len(failed)} of {len(results)} files.")
    sys.exit(2 if failed else 0)


if __name__ == "__main__":
    main()
