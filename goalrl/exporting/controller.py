"""A scene's policy is exported together with its controller's settings and its MuJoCo model.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file. Its
controller turns the policy's actions into motor commands.
"""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from goalrl.environments.make_env import make_gymnasium
from goalrl.environments.trust import check_stored_environment
from goalrl.rollout.policy import Policy
from goalrl.storage.outputs import FilePath, output_file
from goalrl.storage.paths import user_path

_FORMAT_VERSION = 2


def controller_paths(network: FilePath) -> tuple[Path, Path, Path]:
    """Return the paths of the controller's JSON file, the binary model and its MJCF."""
    path = user_path(network)
    return (
        path.with_suffix(".controller.json"),
        path.with_suffix(".scene.mjb"),
        path.with_suffix(".scene.xml"),
    )


@contextmanager
def exporting_controller(policy: Policy, network: FilePath) -> Iterator[None]:
    """Export a scene's controller and model around a block that exports its network.

    The files appear only if the block succeeds, so that they are never paired with an older
    network. Nothing is written for an environment that is not a scene.
    """
    config = policy.env_config.simulated()
    if config.scene is None:
        yield
        return
    if (vision := config.scene.vision) is not None:
        # The photographs may have stayed on the machine that trained the policy.
        plain = {"vision": vision.model_copy(update={"backgrounds": None})}
        config = config.with_scene(config.scene.model_copy(update=plain))
    unwrapped = config.model_copy(update={"wrappers": (), "action_low": None, "action_high": None})
    check_stored_environment(unwrapped, None if policy.trusted else config)
    description_path, model_path, mjcf_path = controller_paths(network)
    with (
        closing(make_gymnasium(unwrapped, training=False)) as scene,
        output_file(description_path, [".json"]) as description,
        output_file(model_path, [".mjb"]) as model,
        output_file(mjcf_path, [".xml"]) as mjcf,
    ):
        scene.get_wrapper_attr("save_model")(model)
        xml, assets = scene.get_wrapper_attr("as_mjcf")(f"{mjcf_path.stem}-assets")
        mjcf.write_text(xml, encoding="utf-8")
        table = {
            "format_version": _FORMAT_VERSION,
            "network": user_path(network).name,
            "model": model_path.name,
            "episode_steps": config.max_episode_steps,
            **scene.get_wrapper_attr("describe_controller")(),
        }
        description.write_text(json.dumps(table, indent=2), encoding="utf-8")
        yield
        for name, content in assets.items():
            with output_file(path := mjcf_path.parent / name, [path.suffix.lower()]) as asset:
                asset.write_bytes(content)
