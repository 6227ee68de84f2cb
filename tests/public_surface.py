"""All that programs may rely on, a line each. To store it: python tests/public_surface.py"""

import dataclasses
import inspect
import json
import tempfile
import tomllib
import warnings
from importlib import import_module
from pathlib import Path
from typing import get_args

import gymnasium
from gymnasium.envs.registration import load_env_creator
from pydantic import BaseModel
from typer.main import get_command

import goalrl
from goalrl.cli.main import app
from goalrl.learners.registry import LEARNERS
from helpers import ROOT, TESTS, metric_rows, small_config

SNAPSHOT = TESTS / "public_surface.txt"
PUBLIC = tomllib.loads((ROOT / "tools" / "reference" / "public_names.toml").read_text())
DEMONSTRATED = {"demos.dataset": str(TESTS / "fixtures" / "collected-v0")}
MEASURED = [
    ("Pendulum-v1", DEMONSTRATED | {"demos.cloning_updates": 2, "learner.value_network": True}),
    ("toys:Point-v0", {"learner.name": "mpo"}),
    ("playroom-feedback", {"feedback.tutor": "scripted"}),
    ("playroom-tutor", {"env.max_episode_steps": 20}),
    (
        "pettingzoo:goalrl_envs.teams.climbing_v0",
        {"learner": {"name": "pr2", "level": 2}, "agents.player_0.name": "rommeo"},
    ),
]


def signature(function):
    """Without annotations, which no caller depends on."""
    whole = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in whole.parameters.values()]
    return str(inspect.Signature(bare))


def python_names():
    for name in goalrl.__all__:
        found = getattr(goalrl, name)
        yield name + (signature(found) if inspect.isfunction(found) else "")
        for member in PUBLIC["members"].get(name, []):
            value = getattr(found, member)
            yield f"{name}.{member}{signature(value) if inspect.isroutine(value) else ''}"
        if name in PUBLIC["records"]:
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(found))


def commands(command, name="goalrl"):
    yield name
    for parameter in command.params:
        default = "required" if parameter.required else f"= {parameter.default!r}"
        yield from (f"{name} {option} {default}" for option in parameter.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def config_keys(model, prefix=""):
    """Each with its field."""
    for name, field in model.model_fields.items():
        kinds = get_args(field.annotation) or [field.annotation]
        tables = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)]
        if not tables:
            yield prefix + name, field
        for table in tables:
            yield from config_keys(table, f"{prefix}{name}.{'NAME.' * (str in kinds)}")


def defaults():
    own = (config_keys(kind.config_type, f"learner({name}).") for name, kind in LEARNERS.items())
    for keys in (config_keys(goalrl.Config), *own):
        for key, field in keys:
            value = "required" if field.is_required() else field.get_default(call_default_factory=1)
            yield f"{key} = {json.dumps(value)}"


def metric_names():
    short = {"env.max_episode_steps": 5, "train.environments": 4, "train.steps": 200}
    for target, settings in MEASURED:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            config = small_config(target, short, {"eval.episodes": 1}, settings)
            result = goalrl.train(config, folder)
            for name in (name for row in metric_rows(result.folder) for name in row):
                own = dict.fromkeys(result.policy.tasks, "TASK") | dict.fromkeys(
                    result.policy.agents, "AGENT"
                )
                yield "/".join(own.get(word, word) for word in name.split("/"))


def environments():
    for name, spec in gymnasium.registry.items():
        if spec.namespace == "goalrl":
            maker = load_env_creator(spec.entry_point)
            yield f"{name}{signature(maker)}, {spec.max_episode_steps} steps"
    for path in Path(ROOT, "envs", "goalrl_envs", "teams").glob("*_v*.py"):
        module = f"goalrl_envs.teams.{path.stem}"
        yield f"pettingzoo:{module}{signature(import_module(module).parallel_env)}"


def lines():
    kinds = {
        "python": python_names(),
        "command": commands(get_command(app)),
        "config": defaults(),
        "metric": metric_names(),
        "environment": environments(),
        "recipe": (path.stem for path in Path(ROOT, "goalrl", "recipes").glob("*.toml")),
    }
    return sorted({f"{kind}: {line}" for kind, own in kinds.items() for line in own})


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in lines()))
