"""Loading large files, keeping to limits, and the first solve. Each job has a new process."""

import os
import subprocess
import sys
import tempfile

from benchmarks.pomdp_cases import FOLDER, ROOT
from benchmarks.timing import header, row

_PROGRAM = """
import resource, time, valuefn as vf
{setup}
began = time.perf_counter()
{timed}
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
_WARM = "vf.solve(vf.gallery.rock_sample(4, 4))"


def measure(name, setup, timed, **environment):
    program = _PROGRAM.format(setup=setup, timed=timed)
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | environment)
    seconds, megabytes = map(float, output.split())
    if name:
        row(name, f"{seconds:.2f}", f"{megabytes:.0f}")


def loading(name):
    return f"model = vf.load({str(FOLDER / name)!r})"


def run():
    header("Job", "Seconds", "Peak MiB of the process")
    tiger = f"model = vf.load({str(ROOT / 'examples' / 'tiger.pomdp')!r})"
    with tempfile.TemporaryDirectory() as cache:
        measure("First load ever, of the tiger", "", tiger, NUMBA_CACHE_DIR=cache)
        measure("First solve ever", tiger, "vf.solve(model)", NUMBA_CACHE_DIR=cache)
    measure(None, loading("Tiger.pomdpx"), f"{tiger}; {_WARM}")
    for name in "RockSample_7_8.pomdp.gz", "RockSample_11_11.pomdpx.gz":
        measure(f"Load {name}", tiger, loading(name))
    measure("The first of those, imports included", "", loading("RockSample_7_8.pomdp.gz"))
    for name, options in (
        ("hallway.pomdp", "time_limit=0.5"),
        ("RockSample_11_11.pomdpx.gz", "time_limit=1"),
        ("TagAvoid.pomdp.gz", "time_limit=5"),
        ("TagAvoid.pomdp.gz", "max_memory=100e6"),
    ):
        measure(f"{name}, `{options}`", f"{_WARM}; {loading(name)}", f"vf.solve(model, {options})")
