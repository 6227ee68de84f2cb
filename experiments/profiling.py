"""Time against its floor: the bare physics, and the updates' arithmetic at the best rate."""

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

import mujoco
import numpy as np
import torch

import goalrl
from goalrl.environments.config import EnvConfig
from goalrl.environments.make_env import make_gymnasium
from goalrl.goals.environment_goal import EnvironmentGoal
from goalrl.goals.task_spec import TaskSpec
from goalrl.learners.continuous.direct import _Direct
from goalrl.nn.native.kernels import choose_kernels
from goalrl.nn.networks import mlp
from goalrl.replay.samplers.transitions import TransitionSampler
from goalrl.runs.run import Run
from goalrl.training.components import Components
from goalrl.training.trainer import AgentTrainer
from result_files import read_runs

COPIES = 8
EPISODE_STEPS = 50
WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


def play(environments, actions, seed):
    """Seconds for an episode in each, without the resets."""
    for index, one in enumerate(environments):
        one.reset(seed=seed * COPIES + index)
    inner = [one.unwrapped for one in environments]
    start = time.perf_counter()
    for row in actions:
        if hasattr(inner[0], "step_together"):
            inner[0].step_together(inner, row)
        for one, action in zip(environments, row, strict=True):
            one.step(action)
    return time.perf_counter() - start


def bare_physics(environments, actions, seed):
    """Seconds in mj_step alone for the same episodes, from stored states and with warm caches."""
    first, states, step = environments[0].unwrapped, [], mujoco.mj_step

    def stored(model, data, count):
        states.append(np.empty(mujoco.mj_stateSize(model, WHOLE_STATE)))
        mujoco.mj_getState(model, data, states[-1], WHOLE_STATE)
        step(model, data, count)

    with patch.object(mujoco, "mj_step", stored):
        play(environments, actions, seed)
    total = 0
    for state in states:
        mujoco.mj_setState(first.model, first.data, state, WHOLE_STATE)
        start = time.perf_counter()
        step(first.model, first.data, first.n_substeps)
        total += time.perf_counter() - start
    return total


def stepper():
    """The stock and the fast step under random actions, as multiples of the bare physics."""
    figures = {}
    for name in ("Reach", "Push", "PickAndPlace", "Slide"):
        stock, fast = (
            [make_gymnasium(EnvConfig(id=f"Fetch{name}-v4"), training=own) for _ in range(COPIES)]
            for own in (False, True)
        )
        rounds = []
        for seed in range(11):
            shape = (EPISODE_STEPS, COPIES, 4)
            actions = np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)
            slow, bare = play(stock, actions, seed), bare_physics(fast, actions, seed)
            quick = play(fast, actions, seed)
            rounds.append((1000 * bare / (EPISODE_STEPS * COPIES), slow / bare, quick / bare))
        medians = np.median(rounds, axis=0).round(3).tolist()
        figures[name] = dict(zip(("physics_milliseconds", "stock", "fast"), medians, strict=True))
    return figures


def product_rate():
    """Operations a second of the fastest 256-cubed product: torch's in either type, or ours."""
    side, kernels = 256, choose_kernels("auto")
    network, rows = (
        mlp.MLP([side] * 9 + [1], kernels).requires_grad_(False),
        torch.randn(side, side),
    )
    half = rows.bfloat16()
    rates = []
    for count, work in (
        (8, lambda: network(rows)),
        (1, lambda: rows @ rows),
        (1, lambda: half @ half),
    ):
        times = [time.perf_counter()]
        for _ in range(21):
            work()
            times.append(time.perf_counter())
        rates.append(count * 2 * side**3 / median(np.diff(times)))
    return max(rates)


def update_operations(config, policy):
    """DDPG's products: going backward costs a forward pass for weights, and one for inputs."""
    features, actions = policy.encoder.size, policy.env_spec.actions.size
    hidden = config.learner.hidden_sizes
    actor, critic = (
        sum(rows * columns for rows, columns in pairwise(sizes))
        for sizes in ((features, *hidden, actions), (features + actions, *hidden, 1))
    )
    # Two trained passes need no gradient for their inputs.
    unneeded = (2 * features + actions) * hidden[0]
    return 2 * config.learner.batch_size * (4 * actor + 6 * critic - unneeded)


@contextmanager
def timing(parts):
    """Gives the seconds in each part during the first, named by the parts that it was within."""
    seconds, stack = Counter(), []

    def timed(name, function):
        def call(*arguments, **options):
            stack.append(name)
            start = time.perf_counter()
            result = function(*arguments, **options)
            result = list(result) if isinstance(result, Iterator) else result
            if stack[0] == next(iter(parts)):
                seconds["/".join(stack)] += time.perf_counter() - start
            stack.pop()
            return result

        return call

    with ExitStack() as patches:
        for name, (owner, method) in parts.items():
            patches.enter_context(patch.object(owner, method, timed(name, getattr(owner, method))))
        yield seconds


def audit():
    """The share of a whole fetch-push run's training that goes into checking its rewards."""
    parts = {
        "training": (AgentTrainer, "step"),
        "noting": (TaskSpec, "audit"),
        "judging": (Components, "sync_across_ranks"),
        "row by row": (EnvironmentGoal, "_row_by_row"),
    }
    with timing(parts) as seconds, tempfile.TemporaryDirectory() as folder:
        goalrl.train(goalrl.load_config("fetch-push", {"eval.episodes": 1}), folder)
    auditing = sum(value for name, value in seconds.items() if name.count("/") == 1)
    return {
        "seconds": {name: round(value, 2) for name, value in sorted(seconds.items())},
        "share": round(auditing / seconds["training"], 4),
    }


def profile():
    """Where the seconds of a whole fetch-pick-and-place run on one core go, evaluations aside."""
    config, rates = goalrl.load_config("fetch-pick-and-place", {"eval.episodes": 1}), []
    parts = {
        "training": (Run, "_timed"),
        "physics": (mujoco, "mj_step"),
        "sampling": (TransitionSampler, "batches"),
        "updating": (_Direct, "__call__"),
    }

    def watch(progress):
        if progress.report is not None:
            rates.append(product_rate())

    with timing(parts) as seconds, tempfile.TemporaryDirectory() as folder:
        result = goalrl.train(config, folder, on_progress=watch)
        # Discovery has set more of it.
        config = goalrl.load_config(f"{folder}/config.toml")
        updates = read_runs(Path(folder, "metrics.jsonl"))[-1]["updates"]
    arithmetic = updates * update_operations(config, result.policy) / median(rates)
    return {
        "seconds": {name: round(value, 1) for name, value in sorted(seconds.items())},
        "train_seconds": round(result.train_seconds, 1),
        "gigaflops": round(median(rates) / 1e9),
        "floor_seconds": round(seconds["training/physics"] + arithmetic, 1),
    }
