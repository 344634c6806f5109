import os
import subprocess
import sys

import pytest

CALLER = """
from callee import constant
from valuefn.core.jit import kernel

@kernel
def twice():
    return 2 * constant()
"""
CALLEE = "from valuefn.core.jit import helper\n@helper\ndef constant():\n    return {}\n"
REPORT = "import caller; print(caller.twice(), len(caller.twice.stats.cache_hits))"


def run(folder, code, **streams):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", code]
    return subprocess.check_output(
        command, cwd=folder, env=environment, text=True, **streams
    ).strip()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    return tmp_path


def test_a_kernel_is_cached_until_a_callee_in_another_file_changes(folder):
    assert [run(folder, REPORT), run(folder, REPORT)] == ["2 0", "2 1"]
    (folder / "callee.py").write_text(CALLEE.format(21))
    assert run(folder, REPORT) == "42 0"


def test_a_kernel_runs_where_nothing_is_writable(folder):
    refuse = (
        "import tempfile\n"
        "def refuse(*args, **options): raise PermissionError\n"
        "tempfile.TemporaryFile = refuse\n"
    )
    assert run(folder, refuse + REPORT) == "2 0"
    assert not list(folder.rglob("*.nbi"))


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_is_told_once_that_compiling_has_begun(folder):
    screen, terminal = os.openpty()
    for _ in range(2):
        run(folder, REPORT, stderr=terminal)
    os.write(terminal, b"end")
    shown = b""
    while not shown.endswith(b"end"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.count(b"compiling") == 1
