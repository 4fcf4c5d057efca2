"""Files that the other tools really wrote."""

import json

import pytest

from tests.support import SHARED_DATA

FOLDER = SHARED_DATA / "imports"
EXPECTED = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else []
COMMIT = "c" * 40
STORED_AS = {
    **dict.fromkeys(["s", "sec", "seconds"], ("s", 1)),
    **dict.fromkeys(["ns", "ns/iter", "ns/op"], ("s", 1e-9)),
    "us": ("s", 1e-6),
    "iter/sec": ("iter/s", 1),
    "samples/s": ("samples/s", 1),
    "count": ("count", 1),
}


@pytest.mark.parametrize("expected", EXPECTED, ids=lambda expected: expected["file"])
def test_a_public_file_comes_in_once_with_its_values(importer, expected):
    options = {} if expected["commits"] else {"commit": COMMIT}
    summary = importer(FOLDER / expected["file"], **options)
    name = "benchmark || '.' || metric" if expected["format"] == "optimum-benchmark" else "benchmark"
    rows = importer.rows(f"{name}, commit_id, unit, value, params")

    assert {file.format for file in summary.files} == {expected["format"]}
    assert len(rows) == summary.added == expected["points"]
    assert len({row[1] for row in rows}) == (expected["commits"] or 1)
    # Each combination of asv's parameters counts as a benchmark.
    benchmarks = {(row[0], json.loads(row[4]).get("param1")) for row in rows}
    assert len(benchmarks) == expected["benchmarks"]
    for spot in expected["spot"]:
        unit, scale = STORED_AS[spot["unit"]]
        values = [
            row[3]
            for row in rows
            if row[:3] == (spot["name"], spot["commit"] or COMMIT, unit)
            and json.loads(row[4]).get("suite") == spot.get("suite")
        ]
        assert pytest.approx(spot["value"] * scale, rel=1e-12, abs=0) in values
    assert importer(FOLDER / expected["file"], **options).added == 0
