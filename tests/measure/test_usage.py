import pytest

from tests.measure.plain import BENCHMARKS, sleeper
from tests.support import Project

GRID = """
    import perfbot
    from perfbot.models.llama import Llama

    class Shared(perfbot.Benchmark):
        scale = 1

    class Tokenize(Shared):
        params = {"size": [10, 1000], "kind": [str, None]}
        subsets = {"small": {"size": [10]}}
        def run(self): return self.size * self.scale

    @perfbot.benchmark(size=range(2))
    def split(size): return size

    class Typo(perfbot.Benchmark):
        def runn(self): pass
"""


def listed(project, *arguments):
    return [case["id"] for case in project.perfbot("list", "--format", "json", *arguments).json["cases"]]


def test_list_expands_grids_even_before_the_first_commit(project):
    project.write({"benchmarks/deep/grid.py": GRID, "benchmarks/_helper.py": "raise ValueError"})
    assert listed(project) == [
        *(f"Tokenize[size={size},kind={kind}]" for size in (10, 1000) for kind in ("str", None)),
        *("split[size=0]", "split[size=1]"),
    ]
    assert "Typo lacks a `run` method" in project.perfbot("list").err


@pytest.mark.long
def test_filters_overrides_and_shards(project):
    project.commit({"benchmarks/grid.py": GRID})
    assert listed(project, "-k", "split") == ["split[size=0]", "split[size=1]"]
    assert listed(project, "--subset", "small", "-k", "None", "--set", "scale=[2,3]") == [
        "Tokenize[size=10,kind=None,scale=2]",
        "Tokenize[size=10,kind=None,scale=3]",
    ]
    shards = [listed(project, "--shard", f"{number}/4") for number in range(1, 5)]
    assert sorted(case for shard in shards for case in shard) == sorted(listed(project))
    assert max(map(len, shards)) == 2
    empty = project.perfbot("run", "--shard", "7/7", "--format", "json")
    assert (empty.status, empty.json["cases"]) == (0, [])


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ["compare", "nope"], "Unknown revision 'nope'"),
        ({}, ["run", "--", "--all"], "Unknown revision '--all'"),
        ({}, ["run", "-k", "targte"], "Did you mean 'target'?"),
        ({}, ["run", "--set", "sise=1"], "no benchmark has"),
        ({}, ["run", "--subset", "small"], "No benchmark has the subset"),
        ({}, ["run", "--budget", "nan"], "a number above 0"),
        ({}, ["run", "--shard", "3/2"], "I from 1 to N"),
        ({}, ["rnu"], "Did you mean 'run'?"),
        ({"perfbot.toml": "treshold = 5"}, ["run"], "Did you mean 'threshold'?"),
        ({"pyproject.toml": "[tool.perfbot]\nbudgit = 5"}, ["list"], "Did you mean 'budget'?"),
        ({"perfbot.toml": "threshold = 'high'"}, ["run"], "for `threshold`"),
        ({"perfbot.toml": "thresholds.latncy = 3"}, ["run"], "Did you mean 'latency'?"),
        ({"perfbot.toml": "threshold ="}, ["run"], "not valid TOML"),
        ({"perfbot.toml": "benchmarks = ['../x']"}, ["run"], "outside the repository"),
        ({"perfbot.toml": "benchmarks = ['.']"}, ["compare", "HEAD"], "contains the project's code"),
        ({"perfbot.toml": "python = 'no/python'"}, ["run"], "does not exist"),
        ({"benchmarks/bench.py": None}, ["run"], "No benchmarks found"),
        ({"benchmarks/twin.py": BENCHMARKS}, ["run"], "Rename one"),
    ],
)
def test_a_mistake_gets_its_cause_and_the_next_step(project, files, arguments, message):
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0)})
    project.write(files)
    result = project.perfbot(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("params = {'size': []}", "has no values"),
        ("params = {'a': range(200), 'b': range(200)}", "over 10,000 cases"),
        ("params = [1, 2]", "must be a dict"),
        ("params = {'run': [1]}", "Rename it"),
        ("iterations = 0", "positive whole number"),
        ("variants = ['compiled']", "ModelBenchmark"),
    ],
)
def test_a_malformed_benchmark_is_a_failure(project, body, message):
    source = f"import perfbot\nclass Bad(perfbot.Benchmark):\n  {body}\n  def run(self): pass"
    project.commit({"benchmarks/bad.py": source})
    result = project.perfbot("run", "--format", "json")
    assert result.status == 3
    assert message in result.cases["benchmarks/bad.py"]["reason"]


def test_outside_a_repository(tmp_path):
    result = Project(tmp_path, init=False).perfbot(
        "run", env={"GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}
    )
    assert result.status == 2
    assert "not in a git repository" in result.err
