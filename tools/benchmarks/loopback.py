"""A real Ray cluster whose nodes are all on this machine, for the benchmark and the tests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ray.cluster_utils import Cluster

from ...core.pipeline.scaling.cluster import keeping_to_itself


def add_node(cluster: Cluster, **options: Any) -> Any:
    """Add a node with one core, which listens on loopback alone."""
    with keeping_to_itself():
        return cluster.add_node(num_cpus=1, include_dashboard=False, no_monitor=True, **options)


@contextmanager
def two_nodes() -> Iterator[Cluster]:
    cluster = Cluster()
    try:
        add_node(cluster)
        add_node(cluster)
        yield cluster
    finally:
        cluster.shutdown()
