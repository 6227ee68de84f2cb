"""These functions give each rank on a machine, and each job of a sweep, a GPU of its own.

Where there are more of them than GPUs, they take the GPUs in turn.
"""

import os

import torch

from goalrl.core.protocols import Communicator

ANY_GPU = "cuda"
"""This value of `train.device` leaves the choice of a GPU open."""
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def device_of_rank(device: str, communicator: Communicator) -> str:
    """Return the device that this rank trains on, given the config's `train.device`."""
    if device != ANY_GPU:
        return device
    # A scheduler that binds each rank to a GPU shows it only that one.
    return f"cuda:{communicator.local_rank % torch.cuda.device_count()}"


def variables_for_gpus_from(first: int) -> dict[str, str]:
    """Return the environment variables with which a child process counts GPUs from that one."""
    count = torch.cuda.device_count()
    names = os.environ.get(_VISIBLE, ",".join(map(str, range(count)))).split(",")
    return {_VISIBLE: ",".join(names[(first + index) % count] for index in range(count))}
