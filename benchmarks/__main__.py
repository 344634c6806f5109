"""Run the suites named on the command line, or all, and print Markdown tables."""

import importlib
import subprocess
import sys
from pathlib import Path

SUITES = sorted(
    path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text()
)

if __name__ == "__main__":
    chosen = sys.argv[1:] or SUITES
    if unknown := set(chosen) - set(SUITES):
        sys.exit(f"No such suite: {', '.join(unknown)}. Choose from {', '.join(SUITES)}.")
    if len(chosen) == 1:
        print(f"\n## {chosen[0]}\n", flush=True)
        importlib.import_module(f"benchmarks.{chosen[0]}").run()
    else:  # one process each, so that no peer's threads or memory outlive its suite
        for suite in chosen:
            subprocess.run([sys.executable, "-m", "benchmarks", suite], check=True)
