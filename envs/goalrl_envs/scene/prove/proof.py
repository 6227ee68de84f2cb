"""The proof calibrates a scene, looks at it at rest, runs its script, and tries cures.

Only evidence that no policy could succeed is a fault. A script that fails for another reason, such
as a wall in its way, leaves the scene in doubt, and training goes ahead.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import mujoco

from goalrl_envs.scene.calibrate.assembly import assemble, refusing_fatal_errors
from goalrl_envs.scene.calibrate.calibration import calibrate
from goalrl_envs.scene.inspect.scene_model import SceneModel
from goalrl_envs.scene.prove.cures import find_cures
from goalrl_envs.scene.prove.finding import IN_DOUBT, SCRIPT, Finding
from goalrl_envs.scene.prove.mechanism import Mechanism
from goalrl_envs.scene.prove.task_checks import TaskChecks
from goalrl_envs.scene.prove.units import check_units
from goalrl_envs.scene.settings import SceneError, SceneSettings


class Proof(NamedTuple):
    """This is a calibrated scene, with what its checks found."""

    settings: SceneSettings
    findings: list[Finding]
    scene: SceneModel
    tasks: TaskChecks

    @property
    def problem(self) -> Finding | None:
        """Return the first fault, or else the first warning, or None."""
        problems = (finding for finding in self.findings if finding.level != "ok")
        return min(problems, key=lambda finding: finding.level != "fault", default=None)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Keep MuJoCo from printing a warning at each unstable step, which a finding says once."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


@_without_warnings()
@refusing_fatal_errors()
def prove(settings: SceneSettings, horizon: int, *, cure: bool = True) -> Proof:
    """Return the proof of a scene whose episodes have `horizon` steps.

    Its settings are complete. They have any cure that was taken, and a note on that.

    Raises:
        SceneError: The model is in the wrong unit, or cannot be calibrated.
    """
    # These are left from an earlier proof, if the settings are a copy of a run's.
    notes = tuple(note for note in settings.notes or () if not note.startswith(IN_DOUBT))
    settings = settings.model_copy(update={"proof": None, "notes": notes or None})
    units = check_units(assemble(settings)[0], settings.file)
    if units.level == "fault" and cure:
        raise _refusal(settings, units)
    given = _given_keys(settings)
    proof = _examine(settings, given, horizon, units, is_cure=False)
    problem, verdict = proof.problem, "passed" if proof.tasks.has_script else "unscripted"
    if problem is not None and cure and (cured := _cured(settings, proof, horizon, units)):
        return cured
    doubts = [finding.message for finding in proof.findings if finding.level != "ok"]
    noted = proof.settings.noted(*(IN_DOUBT + doubt for doubt in doubts))
    return proof._replace(settings=noted.filled(proof="doubtful" if doubts else verdict))


def proven_settings(settings: SceneSettings, horizon: int) -> SceneSettings:
    """Return the complete settings of a scene that its proof has found no fault in.

    Raises:
        SceneError: The proof has found a fault that no cure helps with.
    """
    proof = prove(settings, horizon)
    if (problem := proof.problem) is not None and problem.level == "fault":
        raise _refusal(settings, problem)
    return proof.settings


def _examine(
    settings: SceneSettings, given: set[str], horizon: int, units: Finding, *, is_cure: bool
) -> Proof:
    """Calibrate a scene and check it. The tasks are played only if the arm has no fault."""
    settings = calibrate(settings)
    scene = SceneModel(assemble(settings)[0], settings)
    findings = [units, *Mechanism(scene, settings).findings()]
    tasks = TaskChecks(scene, settings, given, horizon)
    if not any(finding.level == "fault" for finding in findings):
        findings += [tasks.check_goals(), *tasks.check_grasps()]
    if not any(
        finding.level == "fault" and finding.name != "doing nothing" for finding in findings
    ):
        findings.append(tasks.check_script(is_cure=is_cure))
    return Proof(settings, findings, scene, tasks)


def _cured(given: SceneSettings, failed: Proof, horizon: int, units: Finding) -> Proof | None:
    """Return the proof of the scene with the first cure that leaves no doubt, or None."""
    problem = failed.problem
    assert problem is not None
    for changes, description in find_cures(given, failed.settings, failed.scene, problem):
        # A cure that calibration refuses is no cure.
        with suppress(SceneError):
            changed = given.model_copy(update=changes)
            proof = _examine(changed, _given_keys(given), horizon, units, is_cure=True)
            if proof.problem is None:
                # The rest of a message is advice, which no longer applies.
                seen = ". ".join(problem.message.split(". ")[: 1 + (problem.name == SCRIPT)])
                note = f"As a cure, {description}. Without that, {seen.removesuffix('.')}."
                noted = proof.settings.noted(note)
                return proof._replace(settings=noted.filled(proof="cured"))
    return None


def _given_keys(settings: SceneSettings) -> set[str]:
    """Return the keys that the user has set, with those of the limits as `limits.KEY`."""
    limits = settings.limits.model_dump(exclude_defaults=True)
    return {*settings.model_dump(exclude_defaults=True), *(f"limits.{key}" for key in limits)}


def _refusal(settings: SceneSettings, fault: Finding) -> SceneError:
    """Return the error for a fault, which says how to train in spite of it."""
    return SceneError(
        f"the scene of {settings.file} fails its proof: {fault.message} To train on it all the "
        'same, set scene.proof = "off".'
    )
