"""Reads `TF_CONFIG`, and waits until all of its workers have started."""

import contextlib
import json
import os
import socket
import time
from dataclasses import dataclass

from ..core.errors import UserError
from ..core.log import log

TRAINING_ROLES = ("chief", "worker")
RETRY_SECONDS = 0.1


@dataclass(frozen=True)
class Cluster:
    """What `TF_CONFIG` says.

    Attributes:
        addresses: The host and port of each process that trains. The first is the chief.
        is_chief: Whether that is this process.
    """

    addresses: list[tuple[str, int]]
    is_chief: bool


def read_cluster() -> Cluster:
    try:
        described = json.loads(os.environ["TF_CONFIG"])
        role = described["task"]["type"]
        if role in TRAINING_ROLES:
            jobs = described["cluster"]
            addresses = [address for job in TRAINING_ROLES for address in jobs.get(job, [])]
            own_address = jobs[role][int(described["task"]["index"])]
            return Cluster([_host_and_port(address) for address in addresses], own_address == addresses[0])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(
            "TF_CONFIG does not describe a cluster and this worker's place in it. Set it as in "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None
    raise UserError(
        f"TF_CONFIG gives this process the role {role!r}, and Reprise trains only as a chief or a worker. They "
        "validate every epoch themselves. To test the run from another machine, use --mode=eval."
    )


def wait_for_workers(cluster: Cluster) -> None:
    """The workers meet on the chief's port, before TensorFlow takes it.

    TensorFlow would wait for them too, but neither SIGTERM nor Ctrl-C can end that wait.
    """
    log.info(f"Waiting for all of {', '.join(f'{host}:{port}' for host, port in cluster.addresses)}")
    chief = cluster.addresses[0]
    if cluster.is_chief:
        _admit_workers(chief[1], len(cluster.addresses) - 1)
    else:
        while not _is_admitted(chief):
            time.sleep(RETRY_SECONDS)


def _host_and_port(address: str) -> tuple[str, int]:
    host, port = address.rsplit(":", 1)
    if not 0 < int(port) < 2**16:
        raise ValueError(port)
    return host.strip("[]"), int(port)


def _admit_workers(port: int, count: int) -> None:
    has_ipv6 = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if has_ipv6 else socket.AF_INET
    try:
        server = socket.create_server(("", port), family=family, dualstack_ipv6=has_ipv6)
    except OSError as error:
        raise UserError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another in TF_CONFIG."
        ) from None
    with server:
        connections = [server.accept()[0] for _ in range(count)]
    for connection in connections:
        with connection, contextlib.suppress(OSError):
            connection.sendall(b"\n")


def _is_admitted(chief: tuple[str, int]) -> bool:
    """Any answer will do: a worker that was restarted meanwhile gets it from TensorFlow's server."""
    try:
        with socket.create_connection(chief) as connection:
            return bool(connection.recv(1))
    except OSError:
        return False
