"""These checks show what a scene has understood of its model, and whether it can be solved.

A scene is an environment that is built from a MuJoCo model file.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from PIL import Image

from goalrl.environments.camera import Camera
from goalrl.environments.checks.finding import Finding
from goalrl.environments.config import EnvConfig
from goalrl.environments.scenes import SceneConfig, refusing_bad_scenes, scene_settings


class SceneChecks:
    """This proves a scene as training would, but reports a fault where training stops at it.

    Attributes:
        config: The environment's config, with the complete settings that a run would have.
    """

    @refusing_bad_scenes()
    def __init__(self, config: EnvConfig) -> None:
        # MuJoCo takes a while to import.
        from goalrl_envs.scene.prove.proof import prove

        assert config.scene is not None
        settings = scene_settings(config.scene, Path(config.keywords["file"]))
        self._proof = prove(settings, config.scene_horizon, cure=config.scene.is_new)
        table = self._proof.settings.model_dump(exclude_none=True) | {"file": config.scene.file}
        self.config = config.with_scene(SceneConfig.model_validate(table))

    @property
    def has_fault(self) -> bool:
        """Return whether a run would refuse the scene."""
        return any(finding.level == "fault" for finding in self._proof.findings)

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """Yield what was understood, and then what each check found, by name."""
        from goalrl_envs.scene.prove.summary import summarize

        proof = self._proof
        for name, sentences in summarize(proof.scene, proof.settings).items():
            yield name, Finding("ok", sentences)
        for found in proof.findings:
            yield found.name, Finding(found.level, found.message)
        if not self.has_fault:
            with refusing_bad_scenes():
                found = proof.tasks.check_random_actions()
            yield found.name, Finding(found.level, found.message)

    def save_picture(self, path: Path) -> None:
        """Save two views of the start pose, with the tool, the starts and the goals marked."""
        from goalrl_envs.scene.prove.picture import MarkedScene

        with closing(MarkedScene(self._proof.settings)) as scene:
            Image.fromarray(Camera(scene, None).frame()).save(path)
