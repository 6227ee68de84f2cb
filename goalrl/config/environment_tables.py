"""The two tables of a config that describe its environment, which need no learner and no torch."""

from typing import Any, Self

from pydantic import model_validator

from goalrl.core.errors import InputError
from goalrl.core.settings import Settings
from goalrl.environments.config import EnvConfig
from goalrl.environments.scenes import SceneConfig
from goalrl_envs import SCENE_ID


class EnvironmentTables(Settings):
    """The `env` table, and the `scene` table if the environment is built from a model file."""

    env: EnvConfig
    scene: SceneConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _add_scene_id(cls, table: Any) -> Any:
        """Give a table that has a scene the scene's environment id, unless it names one."""
        if isinstance(table, dict) and "scene" in table and isinstance(table.get("env", {}), dict):
            return table | {"env": {"id": SCENE_ID} | table.get("env", {})}
        return table

    @model_validator(mode="after")
    def _attach_scene(self) -> Self:
        """Attach the scene to `env`, and refuse one beside another environment's id."""
        if self.scene is not None and self.env.id != SCENE_ID:
            raise InputError(f"a scene is an environment, so it cannot go with {self.env.id}.")
        self.__dict__["env"] = self.env.with_scene(self.scene)
        return self
