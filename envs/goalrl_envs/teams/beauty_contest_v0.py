"""Keynes's beauty contest."""

from goalrl_envs.teams.games import BeautyContest

parallel_env = BeautyContest
