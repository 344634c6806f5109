"""The page, its script in a real browser, the command, and notebook output."""

import importlib
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from shown_results import EXAMPLES, MAKERS, result

import valuefn as vf
from valuefn.cli import main
from valuefn.display import notebook

MARKUP = "</script><b>bold</b> & $x^$ 橋"
CREW = str(EXAMPLES / "bridge_crew.csv"), "--discount", "0.95", "--start", "good"


def page_of(item, folder, **options):
    vf.report(item, folder / "page.html", **options)
    return (folder / "page.html").read_text("utf-8")


def marked_up():
    labels = {"states": [MARKUP, "plain"], "actions": ["<i>go</i>", "stay"]}
    return vf.solve(vf.MDP([np.eye(2)] * 2, [[1, 0.75], [0, 3]], discount=0.5, **labels))


@pytest.mark.parametrize("name", MAKERS)
def test_every_result_has_a_page_that_needs_nothing_else(name, tmp_path):
    page = page_of(result(name), tmp_path)
    assert "<img" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_the_page_has_the_answer_and_the_closest_call_first(tmp_path):
    page = page_of(marked_up(), tmp_path, title=MARKUP)
    assert "expected value of 4, averaged over all states" in page
    assert re.findall(r"<td class=number>(.*?)</td>", page)[:2] == ["0.25", "3"]
    assert "<b>" not in page
    assert "<i>" not in page
    assert "&lt;b&gt;bold" in page


def test_an_unfinished_solve_says_so(tmp_path):
    solution = vf.solve(vf.gallery.queues(20, 0.99), "value_iteration", max_iter=2)
    assert "stopped before" in page_of(solution, tmp_path)


def test_a_report_does_not_replace_another_kind_of_file(tmp_path):
    with pytest.raises(vf.ModelError, match=r"must end in \.html"):
        vf.report(result("bridge"), tmp_path / "model.csv")


def searched(item, words, folder):
    """Return the table's rows and count, as the browser has them after a search."""
    browser = shutil.which("chromium")
    if browser is None:
        pytest.skip("Chromium is not on the PATH")
    page = page_of(item, folder).replace('id="search"', f'id="search" value="{words}"')
    (folder / "page.html").write_text(page, "utf-8")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={folder / 'profile'}", "--virtual-time-budget=5000", "--dump-dom"]
    command = [browser, *flags, (folder / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=50, check=True).stdout.decode()
    table = dom[dom.index('id="policy"') : dom.index('id="columns"')]
    return re.findall(r"<td.*?>(.*?)</td>", table), re.search(r'id="count".*?>(.*?)<', table)[1]


def test_the_browser_finds_rows_by_condition(tmp_path):
    solution = result("queues")
    cells, count = searched(solution, "first = 7, second >= 19, rej", tmp_path)
    assert count == "Rows 1 to 2 of 2"
    assert cells[:3] == ["7", "19", "reject"]
    assert float(cells[3]) == pytest.approx(solution.value_at((7, 19)), rel=1e-5)


def test_the_browser_shows_markup_as_text(tmp_path):
    cells, _ = searched(marked_up(), "bold", tmp_path)
    assert cells[1:] == ["&lt;i&gt;go&lt;/i&gt;", "2"]


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_the_command_reports_a_model_a_policy_or_a_saved_solution(tmp_path):
    page = tmp_path / "out.html"
    assert command("report", *CREW, "--limit", "Crew Days=2.5/step", "-o", page).exit_code == 0
    assert "shadow price" in page.read_text("utf-8")
    command("report", *CREW, "--policy", EXAMPLES / "bridge_rule.csv", "-o", page)
    assert "This policy has an expected cost" in page.read_text("utf-8")
    vf.save(result("pendulum"), tmp_path / "plan.npz")
    assert "plan of 100 steps" in command("report", tmp_path / "plan.npz", "-o", page).output


def test_the_command_takes_limits():
    answer = json.loads(command("solve", *CREW, "--limit", "crew days<=50", "--json").output)
    assert answer["value"] == pytest.approx(result("budget").value)
    assert answer["limits"][0]["used"] == pytest.approx(50)
    for limit, message in [
        ("crew days=-1", "least that is feasible is 0"),
        ("crew dys=1", "Did you mean 'crew days'"),
        ("crew days", "Write it as"),
    ]:
        failure = command("solve", *CREW, "--limit", limit)
        assert (failure.exit_code, message in failure.output) == (2, True), failure.output


def test_the_classes_named_for_notebooks_exist():
    for module, name in notebook._CLASSES.items():
        assert getattr(importlib.import_module(f"valuefn.{module}"), name).__module__.endswith(
            module
        )


def test_a_notebook_shows_models_and_solutions():
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell.instance()
    notebook.register()
    formatter = shell.display_formatter.formatters["text/html"]
    formatter.enabled = True
    for item, part in (
        (marked_up().model, "<table"),
        (marked_up(), "<img"),
        (result("rule"), "<img"),
    ):
        assert part in formatter(item)
        assert "<b>" not in formatter(item)
