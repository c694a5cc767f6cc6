"""What a cluster's nodes offer, and where each kind of role may go."""

import socket
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qfleet_core.records import Kind

CONNECT_TIMEOUT_S = 3.0


def answers(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), CONNECT_TIMEOUT_S).close()
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Node:
    """One that Ray takes for alive. It goes on doing so for a minute after a link is cut."""

    id: str
    resources: Mapping[str, float]
    reachable: bool = True


@dataclass(frozen=True)
class Request:
    needs: Mapping[str, float] = field(default_factory=dict)
    avoid: frozenset[str] = frozenset()


def offered(nodes: Sequence[Node]) -> Counter[str]:
    return sum((Counter(node.resources) for node in nodes if node.reachable), Counter())


def request(kind: Kind, nodes: Sequence[Node], *, gpu: bool, replacement: bool) -> Request:
    """Where nodes offer a `qfleet_KIND` resource, that role takes one in place of a CPU.

    The evaluator reserves no CPU. Nor does a replaced learner or shard, which would otherwise wait behind actors
    when the cluster has shrunk. They still keep off nodes with no CPUs, such as a small head.
    """
    total, needs = offered(nodes), {}
    avoid = {node.id for node in nodes if not node.reachable}
    if kind == "learner" and gpu:
        needs["GPU"] = 1.0
    if total[f"qfleet_{kind}"]:
        needs[f"qfleet_{kind}"] = 1.0
    elif kind == "actor" or (kind != "evaluator" and not (replacement and total["CPU"])):
        needs["CPU"] = 1.0
    elif total["CPU"] and not needs:
        avoid |= {node.id for node in nodes if not node.resources.get("CPU")}
    return Request(needs, frozenset(avoid))
