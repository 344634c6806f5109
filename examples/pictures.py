"""Draw the manual's pictures: ``python examples/pictures.py docs/pictures``."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import valuefn as vf


def side_by_side(path, *panels):
    figure = Figure(figsize=(5.2 * len(panels), 3.4), layout="constrained")
    for ax, (result, kind, title) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        vf.plot(result, kind, ax=ax)
        ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    figure.savefig(path, dpi=90)


def photograph(result, title, path):
    """Open the report in Chromium, which must be on the PATH."""
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        vf.report(result, page, title=title)
        flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--no-first-run"]
        flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
        flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
        flags += [f"--user-data-dir={folder}/profile", "--window-size=1100,1190"]
        flags += ["--hide-scrollbars", "--virtual-time-budget=5000", f"--screenshot={path}"]
        browser = shutil.which("chromium") or sys.exit("Chromium is not on the PATH.")
        subprocess.run([browser, *flags, page.as_uri()], check=True, capture_output=True)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    cars = vf.solve(vf.gallery.car_rental())
    rule = vf.explain(cars)
    cost = f"A rule of {len(rule.clauses)} lines, which loses {rule.loss / cars.value:.2%}"
    best = cars, "policy", "Cars to move overnight: the best policy"
    side_by_side(folder / "rule.png", best, (rule, "policy", cost))

    tiger = vf.solve(vf.gallery.tiger())
    side_by_side(
        folder / "tiger.png", (tiger, "vectors", "Alpha vectors"), (tiger, "graph", "Policy graph")
    )

    bridge = vf.load(Path(__file__).with_name("bridge.csv"), discount=0.95, start="good")
    photograph(vf.solve(bridge), "When to repair the bridge", (folder / "report.png").resolve())


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
