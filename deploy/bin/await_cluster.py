#!/usr/bin/env python
"""await_cluster.py RESOURCE=AMOUNT ...

Returns once this node's Ray cluster offers that much. A run sizes and places itself by the nodes that it finds.
"""

import sys
import time

import ray

TIMEOUT_S = 300


def main(arguments: list[str]) -> None:
    wanted = {name: float(amount) for name, _, amount in (argument.partition("=") for argument in arguments)}
    deadline = time.monotonic() + TIMEOUT_S
    with ray.init(address="auto", logging_level="error"):
        while lacking := [name for name, amount in wanted.items() if ray.cluster_resources().get(name, 0) < amount]:
            if time.monotonic() > deadline:
                sys.exit(f"after {TIMEOUT_S} s the cluster still lacks {', '.join(lacking)}; see the workers' logs")
            time.sleep(0.2)


if __name__ == "__main__":
    main(sys.argv[1:])
