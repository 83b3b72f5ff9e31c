"""Starts Ray on this machine or joins a cluster, and decides how many workers there are and what each gets."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import ray
import torch
from ray._private import node, ray_constants

from ...errors import InputError

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Allotment:
    """There are `count` workers. Each reserves `gpus` and `cpus` from Ray, and computes on `threads` threads."""

    count: int
    gpus: int
    cpus: int
    threads: int

    def __str__(self) -> str:
        workers = "1 worker" if self.count == 1 else f"{self.count} workers"
        return f"Starting {workers} on Ray{', with a GPU each' if self.gpus else ''}."


@contextmanager
def keeping_to_itself() -> Iterator[None]:
    """Make the Ray processes that start in this block listen on loopback alone, and contact nothing outside.

    Ray has no public option for either. Left alone, it takes the address from which it can reach a public DNS server.
    With the dashboard and usage reporting off, it still starts an API server, which queries cloud metadata services.
    """
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, variables),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def connected(workers: int | None, address: str | None, *, uses_model: bool, cpu: bool) -> Iterator[Allotment]:
    """Connect to the cluster at `address`, or else to a Ray of our own. A caller's own connection is used as it is."""
    wants_gpu = uses_model and not cpu
    if ray.is_initialized():
        yield on_cluster(_machines(), workers, uses_model=uses_model, wants_gpu=wants_gpu)
        return
    try:
        if address is None:
            assert workers is not None
            allotment = on_this_machine(workers, wants_gpu=wants_gpu)
            _start(allotment)
        else:
            _join(address)
            allotment = on_cluster(_machines(), workers, uses_model=uses_model, wants_gpu=wants_gpu)
        yield allotment
    finally:
        ray.shutdown()


def _start(allotment: Allotment) -> None:
    with keeping_to_itself():
        ray.init(
            "local",
            num_cpus=allotment.count * allotment.cpus,
            num_gpus=allotment.count * allotment.gpus,
            include_dashboard=False,
            logging_level=logging.ERROR,
        )


def _join(address: str) -> None:
    advice = "Run this on one of the cluster's machines, and give its head's HOST:PORT, or auto."
    if "://" in address or address == "local":
        raise InputError(f"{address} is not an address that --ray takes. {advice}")
    try:
        with keeping_to_itself():
            ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"The Ray cluster at {address} cannot be joined ({reason}). {advice}") from error


def _machines() -> list[Resources]:
    return [machine["Resources"] for machine in ray.nodes() if machine["Alive"]]


def on_this_machine(workers: int, *, wants_gpu: bool) -> Allotment:
    gpus = torch.cuda.device_count() if wants_gpu else 0
    if 0 < gpus < workers:
        raise InputError(f"Each worker needs a GPU of its own, and this machine has {gpus}. Give --workers {gpus}.")
    return Allotment(workers, gpus=min(gpus, 1), cpus=1, threads=max(torch.get_num_threads() // workers, 1))


def on_cluster(machines: Sequence[Resources], workers: int | None, *, uses_model: bool, wants_gpu: bool) -> Allotment:
    """By default, a model has a worker for each GPU, or else for each machine. Without one, each core has a worker."""
    cores = [int(resources["CPU"]) for resources in machines if resources.get("CPU", 0) >= 1]
    gpus = sum(int(resources.get("GPU", 0)) for resources in machines) if wants_gpu else 0
    room = gpus or sum(cores)
    if not room:
        raise InputError("The Ray cluster has no machine that offers a core or a GPU. Start one, and try again.")
    count = workers or (len(cores) if uses_model and not gpus else room)
    if count > room:
        logging.warning("The Ray cluster has room for %d of the %d workers. The rest wait for it to grow.", room, count)
    if gpus or not uses_model:
        return Allotment(count, gpus=min(gpus, 1), cpus=1, threads=1)
    fitting = [each for each in range(1, max(cores) + 1) if sum(machine // each for machine in cores) >= count]
    each = max(fitting, default=1)
    return Allotment(count, gpus=0, cpus=each, threads=each)
