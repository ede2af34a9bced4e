"""The results that the manual's tables are made from."""

import json
from pathlib import Path

RESULTS = Path(__file__).with_name("results")


def store(run: Path, place: Path) -> None:
    """Copy a run's results there, without this machine's path to the data."""
    results = json.loads((run / "results.json").read_bytes())
    results["config"]["data"]["root"] = "data"
    (RESULTS / place).mkdir(parents=True, exist_ok=True)
    (RESULTS / place / "results.json").write_text(json.dumps(results, indent=2) + "\n", "utf-8")
