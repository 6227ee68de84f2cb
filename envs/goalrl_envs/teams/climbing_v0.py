"""The climbing game (Claus and Boutilier 1998)."""

from goalrl_envs.teams.games import Climbing

parallel_env = Climbing
