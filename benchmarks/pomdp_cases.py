"""Where the public POMDP files are, and their tables of recorded results."""

import csv
import os
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDER = Path(os.environ.get("VALUEFN_DATA", ROOT.parent / "shared" / "data")) / "pomdp"


def recorded(name):
    with open(FOLDER / name) as file:
        return list(csv.DictReader(file, delimiter="\t"))
