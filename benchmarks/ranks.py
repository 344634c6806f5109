"""One saved model on one rank and on two, each with one thread."""

import json
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import valuefn as vf
from benchmarks import timing

MODELS = {
    "maze(1400), 0.95": lambda: vf.gallery.maze(1400, discount=0.95),
    "queues(1200), 0.95": lambda: vf.gallery.queues(1200, discount=0.95),
    "garnet(1000000), 0.95": lambda: vf.gallery.garnet(1_000_000, discount=0.95),
}


def measure(path):
    """Runs on every rank. Memory is the most that NumPy held while loading."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    vf.load(path, comm=comm)
    tracemalloc.start()
    block = vf.load(path, comm=comm)
    held = max(comm.allgather(tracemalloc.get_traced_memory()))
    tracemalloc.stop()
    vf.solve(block, threads=1, gather=False, max_iter=2)  # loads the kernels
    seconds = vf.solve(block, threads=1, gather=False).seconds
    if comm.rank == 0:
        print(json.dumps([seconds, *held]))


def on_ranks(count, path):
    launcher = Path(sys.executable).with_name("mpiexec")
    command = [launcher, "-n", str(count), sys.executable, "-m", "benchmarks.ranks", path]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def run():
    timing.header(
        "Model", "1 rank, s", "2 ranks, s", "Ratio", "Whole, MB", "A block", "Its peak", "No MPI, s"
    )
    for name, build in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            path, model = Path(folder) / "model.npz", build()
            vf.save(model, path)
            rounds = [(on_ranks(1, path), on_ranks(2, path)) for _ in range(3)]
        (one, whole, _), (two, half, peak) = map(min, zip(*rounds, strict=True))
        shares = f"{half / whole:.0%}", f"{peak / whole:.0%}"
        alone = min(vf.solve(model, threads=2).seconds for _ in range(3))
        timing.row(
            name,
            f"{one:.2f}",
            f"{two:.2f}",
            f"{one / two:.2f}",
            f"{whole / 1e6:.0f}",
            *shares,
            f"{alone:.2f}",
        )


if __name__ == "__main__":
    measure(sys.argv[1])
