import json

import pandas as pd
import pytest
from click.testing import CliRunner

from valuefn.cli import main


def evaluate(path, *options):
    return CliRunner().invoke(main, ["evaluate", str(path), *map(str, options)])


def test_a_log_is_evaluated(root, tmp_path):
    log, output = root / "examples" / "subscriptions_log.csv", tmp_path / "values.csv"
    result = evaluate(log, "--discount", 1, "--method", "monte_carlo", "--json", "-o", output)
    found = json.loads(result.stdout)
    assert found["lower"] < found["value"] == pytest.approx(65)
    assert pd.read_csv(output, index_col="state").value["yearly"] == 144
    assert "from the start: 144" in evaluate(log, "--discount", 1, "--start", "yearly").stdout


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("subscriptions_log.csv", [], "--discount"),
        ("subscriptions_log.csv", ["--horizon", 3], "--horizon does not apply"),
        ("bridge.csv", ["--discount", 0.9], "--policy"),
    ],
)
def test_what_is_missing_is_named(root, name, options, message):
    result = evaluate(root / "examples" / name, *options)
    assert result.exit_code == 2
    assert message in result.stderr
