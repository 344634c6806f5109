"""Real ranks under mpiexec, and a Dask cluster, all on this machine's loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import valuefn as vf


def on_ranks(count, *arguments):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-n", count]
    command = list(map(str, [*launcher, sys.executable, *arguments]))
    # Shared memory between ranks, and no search for a network.
    environment = os.environ | {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_ranks_agree_with_one_process_and_fail_together(count, tmp_path):
    done = on_ranks(count, "-m", "mpi4py", Path(__file__).with_name("on_ranks.py"), tmp_path)
    assert done.stdout == f"checked on {count}\n", done.stderr
    assert sum(len(vf.load(path).states) for path in tmp_path.glob("part*.npz")) == 40


def test_the_command_speaks_once_and_writes_the_whole_policy(tmp_path):
    model, path, table = vf.gallery.forest(9, 0.5), tmp_path / "forest.npz", tmp_path / "policy.csv"
    vf.save(model, path)
    command = "-m", "valuefn", "solve", "--mpi", path
    done = on_ranks(2, *command, "--discount", 0.9, "--start", 8, "--json", "-o", table)
    exact = vf.solve(model.replace(discount=0.9))
    assert json.loads(done.stdout)["value"] == pytest.approx(exact.values[8])
    assert_allclose(pd.read_csv(table).value, exact.values)
    failed = on_ranks(2, *command, "-o", path)
    assert (failed.returncode, failed.stderr.count("would overwrite the input")) == (2, 1)
    assert on_ranks(2, *command, "--time-limit", 0).returncode == 3


def test_a_writer_that_is_killed_leaves_the_older_result(tmp_path):
    path = tmp_path / "result.npz"
    vf.save(vf.solve(vf.gallery.forest(3, 0.9)), path)
    script = (
        "import os, sys, valuefn as vf; from mpi4py import MPI\n"
        "solution = vf.solve(vf.gallery.forest(9, 0.9), comm=MPI.COMM_WORLD)\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        "vf.save(solution, sys.argv[1])"
    )
    assert on_ranks(2, "-c", script, path).returncode != 0
    assert list(tmp_path.glob("*.part"))
    assert vf.load(path).values.size == 3


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(vf.ModelError, match=r"pip install 'valuefn\[mpi\]'"):
        vf.solve(vf.gallery.forest(3, 0.9), comm=object())


def test_dask_workers_solve_with_the_kernels_that_are_already_compiled():
    from distributed import Client

    def kernels_compiled():
        from valuefn.mdp.backups import back_up

        return sum(back_up.stats.cache_misses.values()), sum(back_up.stats.cache_hits.values())

    models = [vf.gallery.garnet(1000, discount=discount) for discount in np.linspace(0.5, 0.99, 6)]
    exact = [vf.solve(model).value for model in models]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **options) as client, client.get_executor() as executor:
        assert [solution.value for solution in executor.map(vf.solve, models)] == exact
        misses, hits = np.sum(list(client.run(kernels_compiled).values()), axis=0)
    assert (misses, hits > 0) == (0, True)
