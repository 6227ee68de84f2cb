"""What search adds to the same weights, part-way through `bit-flip-muzero`."""

import tempfile

import goalrl
from protocol import FINAL_EPISODES
from result_files import RESULTS, add_run

STEPS = 7500


def measure(seed):
    settings = {"train.seed": seed, "train.steps": STEPS, "eval.episodes": 0}
    with tempfile.TemporaryDirectory() as folder:
        goalrl.train(goalrl.load_config("bit-flip-muzero", settings), folder)
        policies = {count: goalrl.load_policy(folder, simulations=count) for count in (0, 32)}
    return {
        f"success_with_{count}": goalrl.evaluate(
            policy, episodes=FINAL_EPISODES, seed=seed
        ).success_rate
        for count, policy in policies.items()
    }


if __name__ == "__main__":
    for seed in range(5):
        add_run(
            RESULTS / "planning.jsonl", {"seed": seed, "steps": STEPS, **measure(seed)}, ("seed",)
        )
