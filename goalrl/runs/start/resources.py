"""Step 3 of a start: open the run's folder and its environment.

A scene is an environment that the config's `scene` table builds from a MuJoCo model file.
"""

from contextlib import closing

from goalrl.config.limits import check_memory, estimate_memory
from goalrl.config.rank_share import share_of_rank
from goalrl.config.schema import Config
from goalrl.core.log import log_info
from goalrl.environments.scenes import describe_scene
from goalrl.parallel.communicator import sharing_input_errors
from goalrl.parallel.cores import share_machine
from goalrl.runs.dataset_settings import frame_memory
from goalrl.runs.folder import claim_folder
from goalrl.runs.formats.checkpoint import POINTER
from goalrl.runs.job_record import describe_run_code, warn_of_changed_code
from goalrl.runs.start.job import LearnerJob, torch_threads
from goalrl.runs.start.restoration import SavedRun, read_saved_run
from goalrl.runs.user_code import Code
from goalrl.storage.files import writing_into
from goalrl.training.datasets import AnyProblem
from goalrl.training.factories.trainer_factory import open_problem


def open_folder(config: Config, job: LearnerJob) -> tuple[Config, SavedRun | None]:
    """Lock the folder. Return the config with its budget, and the run that is saved there."""
    learners, saved = job.learners, None
    with sharing_input_errors(learners):
        if learners.rank == 0:
            job.resources.enter_context(claim_folder(job.folder, job.resume))
    # Rank 0 decides, since another machine's view of the folder may be stale.
    if learners.gather((job.folder / POINTER).exists())[0]:
        config, saved = read_saved_run(config, job)
    if config.scene is not None:
        config = _store_scene(config, job, announce=saved is None)
    return config.with_train(steps=config.train.budget), saved


def read_user_code(config: Config, saved: SavedRun | None, job: LearnerJob) -> Code:
    """Return rank 0's record of the user's code, and warn if the saved run had other code."""
    code = describe_run_code(config, job.callbacks.modules) if job.world.rank == 0 else {}
    if saved is not None:
        warn_of_changed_code(job.folder, code)
    return code


def claim_cores(config: Config, job: LearnerJob) -> tuple[int, int]:
    """Return the cores that this rank may use, and the number of ranks on its machine.

    This also limits torch to the rank's share of the cores. `train.cores` has no part in that,
    since the number of torch's threads can change a result.
    """
    share, local_ranks = share_machine(job.learners)
    job.resources.enter_context(torch_threads(min(config.train.threads, share)))
    return min(config.train.cores or share, share), local_ranks


def open_environment(
    config: Config, saved: SavedRun | None, job: LearnerJob, local_ranks: int
) -> AnyProblem:
    """Open the environment, or the dataset in its place, and check that the run fits in memory."""
    with sharing_input_errors(job.learners):
        env_spec = None if saved is None else saved.env_spec
        problem = open_problem(job.callbacks.adapt_config(config), env_spec)
        job.resources.enter_context(closing(problem))
        share = share_of_rank(config, job.learners.size, problem.horizon)
        # A run that resumes does not read its dataset, which may be gone.
        frames = frame_memory(config, problem) if saved is None else {}
        check_memory(estimate_memory(share, problem.env_spec) | frames, local_ranks)
    return problem


def _store_scene(config: Config, job: LearnerJob, announce: bool) -> Config:
    """Copy the scene's model into the folder, and return a config that uses the copy.

    From then on, the model's original files may change or be removed.
    """
    # Another machine's measurements of the scene may differ in the last digit.
    scene = job.learners.gather(config.scene)[0]
    assert scene is not None
    with sharing_input_errors(job.learners):
        if job.learners.rank == 0:
            with writing_into(job.folder):
                config.env.store_model(job.folder)
            if announce:
                log_info("\n  ".join([describe_scene(scene), *config.env.scene_notes()]))
    return config.with_env(config.env.with_scene(scene)).with_model_in(job.folder)
