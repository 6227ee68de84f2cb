"""Draw the docs' figure of a curriculum at work. Needs: pip install ".[plot]" """

import matplotlib.pyplot as plt
import numpy as np

from result_files import RESULTS, read_runs

COLORS = {"key": "#E69F00", "door": "#0072B2", "chest": "#CC79A7"}

curves = read_runs(RESULTS / "playroom-distractors.jsonl")[0]["curves"]
steps = np.array(curves["env_steps"]) / 1000
figure, panels = plt.subplots(2, sharex=True, figsize=(8, 5), layout="constrained")
for panel, kind in zip(panels, ("competence", "probability"), strict=True):
    distractors = [
        values for name, values in curves.items() if name.startswith(f"{kind}/distractor")
    ]
    panel.plot(steps, np.mean(distractors, axis=0), color="0.5", label="distractors (mean)")
    for thing, color in COLORS.items():
        for number, style in ((1, "-"), (2, "--")):
            name = f"{thing}{number}"
            panel.plot(steps, curves[f"{kind}/{name}"], style, color=color, label=name)
    panel.set_ylabel(kind.capitalize())
    panel.spines[["top", "right"]].set_visible(False)
panels[1].set_xlabel("Environment steps (thousands)")
figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig(RESULTS.parent.parent / "docs" / "images" / "curriculum.png", dpi=110)
