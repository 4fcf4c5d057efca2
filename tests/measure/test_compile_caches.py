import json
from math import inf

import pytest

from perfbot.measure.sampling import compile_caches


def test_head_takes_the_choices_that_base_made_and_never_its_graphs(project):
    files = {"fxgraph/aa/same/{}": "", "ab/kernel.best_config": "{}"}
    project.write(
        {
            f"{side}/{name.format(side)}": text.format(side)
            for side in ("base", "head")
            for name, text in files.items()
        }
    )
    assert not compile_caches.share_tuning(project.root)
    assert (project.root / "head/ab/kernel.best_config").read_text() == "base"
    assert [path.name for path in project.root.glob("head/fxgraph/*/*/*")] == ["head"]


def table(**timings):
    """As Inductor writes it: by operator, shape, precision and choice."""
    shapes = {shape: {"highest": {"aten": aten, "triton": inf}} for shape, aten in timings.items()}
    return {"system": {"hash": "gpu"}, "cache": {"mm": shapes}}


@pytest.mark.parametrize(
    ("head", "merged", "compiles_again"),
    [
        (table(shared=1, old=2), table(shared=1, old=2), False),
        (table(shared=1, new=3), table(shared=1, new=3), False),
        (table(shared=9, new=3), table(shared=1, new=3), True),
    ],
)
def test_head_keeps_its_own_shapes_and_compiles_again_only_if_base_overrules_it(
    project, head, merged, compiles_again
):
    tables = {"base/cache/gpu": json.dumps(table(shared=1, old=2)), "head/cache/gpu": json.dumps(head)}
    project.write({**tables, "head/fxgraph/bb/other/one": ""})
    assert compile_caches.share_tuning(project.root)
    assert json.loads((project.root / "head/cache/gpu").read_text()) == merged
    assert (project.root / "head/fxgraph").exists() != compiles_again


def test_kernels_are_kept_with_their_new_paths_and_graphs_are_not(project, tmp_path):
    side, kept = project.root / "head", tmp_path / "kernels" / "2" / "case"
    project.write(
        {"head/ab/kernel.so": "code", "head/fxgraph/aa/graph": "", "head/triton/K/__grp__k.json": f"{side}/k"}
    )
    (tmp_path / "kernels" / "1").mkdir(parents=True)
    compile_caches.keep(side, kept)
    assert sorted(path.name for path in kept.iterdir()) == ["ab", "triton"]
    assert (kept / "triton/K/__grp__k.json").read_text() == f"{kept}/k"
    assert not (tmp_path / "kernels" / "1").exists()
    assert not compile_caches.copy_kernels(tmp_path / "nothing", tmp_path / "base")
