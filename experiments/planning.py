"""What search adds to the same weights, part-way through `bit-flip-muzero`."""

import tempfile

import goalrl
from protocol import FINAL_EPISODES
from result_files import RESULTS, add_run


def measure(seed, steps, folder):
    settings = {"train.seed": seed, "train.steps": steps, "eval.episodes": 0}
    goalrl.train(goalrl.load_config("bit-flip-muzero", settings), folder, resume=True)
    return {
        f"success_with_{count}": goalrl.evaluate(
            goalrl.load_policy(folder, simulations=count), episodes=FINAL_EPISODES, seed=seed
        ).success_rate
        for count in (0, 32)
    }


if __name__ == "__main__":
    for seed in range(5):
        with tempfile.TemporaryDirectory() as folder:
            for steps in (7500, 10_000):
                figures = {"seed": seed, "steps": steps, **measure(seed, steps, folder)}
                add_run(RESULTS / "planning.jsonl", figures, ("steps", "seed"))
