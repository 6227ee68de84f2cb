"""Two ranks over TCP, in two network namespaces: sudo python experiments/network.py

Needs iproute2 and the `mpich` extra. Writes results/network.json, and prints the scaling model.
"""

import json
import math
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import goalrl
from goalrl.parallel.communicator import connect
from goalrl.parallel.launcher import find_launcher, launched_as
from result_files import RESULTS
from speed import ROUNDS, seconds, warmed_up

HOSTS = {"goalrl-a": "10.213.0.1", "goalrl-b": "10.213.0.2"}
# Seconds per message, and bytes per second.
NETWORKS = {"10 Gbit/s, 30 µs": (30e-6, 1.25e9), "100 Gbit/s, 2 µs": (2e-6, 12.5e9)}
RANKS = (8, 16, 32, 64, 128)


class Counted:
    """A communicator that notes the size of everything that it averages."""

    def __init__(self, world):
        self.rank, self.size, self.gather = world.rank, world.size, world.gather
        self._world, self.sizes = world, []

    def average(self, values):
        self.sizes.append(values.nbytes)
        self._world.average(values)


def sent_bytes():
    lines = Path("/proc/self/net/dev").read_text().splitlines()
    return next(int(line.split()[9]) for line in lines if "wire" in line)


def on_a_rank():
    world, config = connect(), goalrl.load_config("fetch-push")
    counted = Counted(world)
    together, apart = warmed_up(config, counted), warmed_up(config)
    counted.sizes.clear()
    sent, first_update, times = sent_bytes(), together.updates, {"together": [], "apart": []}
    for _ in range(ROUNDS):
        for trainer, spans in zip((together, apart), times.values(), strict=True):
            world.gather(None)
            before = trainer.updates
            duration = sum(seconds(trainer.step) for _ in range(5 * config.train.cycle_length))
            spans.append(duration / (trainer.updates - before))
    updates = together.updates - first_update
    weights = together.components.learner.state_dict().values()
    figures = {
        "messages_per_update": round(len(counted.sizes) / updates, 2),
        "bytes_per_update": round(sum(counted.sizes) / updates),
        "wire_bytes_per_update": round((sent_bytes() - sent) / updates),
        "milliseconds_per_update": {
            name: round(1000 * median(one), 2) for name, one in times.items()
        },
        "identical_weights": len(set(world.gather(b"".join(w.numpy().tobytes() for w in weights))))
        == 1,
    }
    if world.rank == 0:
        print(json.dumps(figures))


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def two_hosts():
    first, second = HOSTS
    try:
        for host in HOSTS:
            ip(f"netns add {host}")
        ip(f"-n {first} link add wire type veth peer name wire netns {second}")
        for host, address in HOSTS.items():
            ip(f"-n {host} address add {address}/24 dev wire")
            ip(f"-n {host} link set wire up")
            ip(f"-n {host} link set lo up")
        yield
    finally:
        for host in HOSTS:
            subprocess.run(["ip", "netns", "delete", host], check=False)


def measure():
    # Without shared memory, the only way between the ranks is the wire.
    variables = {"MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire"}
    variables |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "wire"}
    first, second = (
        ["-n", "1", "ip", "netns", "exec", host, sys.executable, __file__] for host in HOSTS
    )
    with two_hosts():
        command = [find_launcher(), *first, ":", *second]
        return json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=600))


def modelled_share(figures, ranks, latency, bandwidth):
    """An allreduce by halving and doubling, with a link for each rank and no waiting."""
    hops = figures["messages_per_update"] * 2 * math.log2(ranks)
    volume = figures["bytes_per_update"] * 2 * (ranks - 1) / ranks
    own = figures["milliseconds_per_update"]["apart"] / 1000
    return own / (own + hops * latency + volume / bandwidth)


def main():
    print(text := json.dumps(figures := measure(), indent=1))
    (RESULTS / "network.json").write_text(text + "\n")
    for name, network in NETWORKS.items():
        shares = (f"{modelled_share(figures, ranks, *network):.0%}" for ranks in RANKS)
        print(f"| {name} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main() if launched_as().alone else on_a_rank()
