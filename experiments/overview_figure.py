"""Draw the figure that opens the benchmarks, from the result files."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

from result_files import RESULTS, read_runs

FIGURE = Path(__file__).parents[1] / "docs" / "images" / "steps-to-90.png"
ROWS = {
    "reach-defaults": "FetchReach",
    "push": "FetchPush",
    "pick-and-place": "FetchPickAndPlace",
    "point-maze": "PointMaze, U shape",
    "reach-panda": "Panda model, reach",
    "push-panda": "Panda model, push",
    "pick-panda": "Panda model, pick",
}
# Relay HER's steps to 90%, from its own logs.
PUBLISHED = {"push": 43_000, "pick-and-place": 103_000}


def draw():
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(ROWS):
        runs = [run for run in read_runs(RESULTS / f"{name}.jsonl") if run["ranks"] == 1]
        steps = [run["steps_to_90"] or run["budget"] for run in runs]
        # Seeds often tie, so each gets a height of its own.
        heights = [row + 0.11 * (seed - (len(runs) - 1) / 2) for seed in range(len(runs))]
        for run, step, height in zip(runs, steps, heights, strict=True):
            if run["steps_to_90"]:
                axes.plot(step, height, "o", color="C0", markersize=4, label="goalrl, one seed")
            else:
                axes.plot(step, height, ">", color="C3", label="a seed that missed 90%")
        axes.plot(median(steps), row, "|", color="black", markersize=18, label="median")
        if name in PUBLISHED:
            axes.plot(PUBLISHED[name], row, "D", color="C1", label="Relay HER, published")
    axes.set(xscale="log", xlabel="Environment steps to 90% success (fewer is better)")
    axes.set_yticks(range(len(ROWS)), ROWS.values())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    handles, labels = axes.get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(FIGURE, dpi=110)


if __name__ == "__main__":
    draw()
