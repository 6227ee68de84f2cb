"""The maximum of two quadratics (Wei et al. 2018)."""

from goalrl_envs.teams.games import TwoQuadratics

parallel_env = TwoQuadratics
