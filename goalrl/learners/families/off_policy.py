"""The family of off-policy learners, which train on transitions from a replay buffer.

A family builds the policy, collector and sampler for one kind of learner, such as on-policy.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from goalrl.core.moved_objects import MovedObjects
from goalrl.core.protocols import Sampler
from goalrl.discovery.mirrors import find_axes, find_mirrors
from goalrl.learners.base import AnyLearner
from goalrl.learners.continuous.direct import fastest_update
from goalrl.learners.families.base import Family, Update
from goalrl.nn.batch import Batch, SequenceBatch
from goalrl.nn.encoders.encoder import Encoder
from goalrl.nn.networks.lstm import LSTMMemory
from goalrl.replay.samplers.mirrored import MirroringSampler
from goalrl.replay.samplers.sequences import SequenceSampler
from goalrl.replay.samplers.transitions import SamplerSetup, TransitionSampler


class OffPolicyFamily(Family):
    """Off-policy learners get a `Batch` of transitions, relabeled by hindsight experience replay.

    A family with another sampler derives from `Family`, which refuses `replay.mirror_steps`.
    """

    @property
    def objects_in_turn(self) -> Mapping[int, MovedObjects]:
        learner = self.config.learner
        # The next object's features would tell an actor where that is.
        sees_objects = learner.sees_achieved_goal and not learner.privileged
        is_plain = self.encoder_type is Encoder and not learner.has_frozen_encoder
        return self.env_spec.tasks.objects if sees_objects and is_plain else {}

    def make_sampler(self, setup: SamplerSetup) -> Sampler[Any]:
        """Return a sampler of transitions, or of sequences for a learner with an LSTM."""
        if until := self.config.replay.mirror_steps:
            axes, sensed = find_axes(self.env_spec.tasks), self.env_spec.sensed_goal or ()
            noisy = self.env_spec.tasks.noisy_parts
            find = partial(find_mirrors, axes=axes, sensed_goal=sensed, noisy_parts=noisy)
            return MirroringSampler(setup, find, until)
        return SequenceSampler(setup) if self.config.learner.remembers else TransitionSampler(setup)

    def make_update(self, learner: AnyLearner) -> Update:
        """Return the learner's update, after its LSTM if it has one, or a faster equivalent."""
        if (memory := learner.memory) is None:
            return learner.encoding_images(fastest_update(learner))
        return lambda sequences: learner.update(unroll_lstm(memory, sequences))

    def find_mirror_obstacle(self) -> str | None:
        return None


def unroll_lstm(memory: LSTMMemory, sequences: SequenceBatch) -> Batch:
    """Return the sequences' transitions, with the LSTM's outputs appended to their features.

    Only `features` have gradients, which reach back to the end of the burn-in (Kapturowski et al.
    2019, "Recurrent Experience Replay in Distributed Reinforcement Learning").
    """
    steps, states, warmed = sequences.steps, sequences.states, sequences.warmed
    if len(warmed):
        with torch.no_grad():
            states = states.index_copy(0, warmed, memory(sequences.warm_up, states[warmed])[1])
    outputs = memory(sequences.features, states)[0].flatten(0, 1)
    features = torch.cat([steps.features, outputs[sequences.places[0]]], dim=1)
    following = torch.cat([steps.next_features, outputs.detach()[sequences.places[1]]], dim=1)
    return steps._replace(features=features, next_features=following)
