import json

import pytest

from tests.measure.plain import BENCHMARKS, LOOSE, library, sleeper, two_commits


def test_a_slowdown_is_reported_stored_and_rendered(project, tmp_path):
    base, head = two_commits(project, sleeper(0.002), sleeper(0.012))
    result = project.compare(*LOOSE, "--machine", "box")
    assert result.status == 1
    assert (result.json["format"], result.json["base"], result.json["head"]) == (1, base, head)
    assert result.cases["bystander"]["outcome"] == "unchanged"
    case = result.cases["target"]
    assert (case["outcome"], case["variant"], case["params"], case["reason"]) == ("regressed", None, {}, None)
    latency = case["metrics"]["latency"]
    assert latency["change"] == pytest.approx(latency["head"] / latency["base"] - 1)
    assert 0 < latency["interval"][0] <= latency["change"] <= latency["interval"][1]
    assert latency["head"] >= 0.012
    assert case["metrics"]["throughput"]["verdict"] == "regressed"

    rows = project.sql(
        "select * from results where benchmark = 'target' and metric = 'latency' order by value"
    )
    assert [(row["commit_id"], row["machine"], row["source"], row["dirty"]) for row in rows] == [
        (base, "box", "local", 0),
        (head, "box", "local", 0),
    ]
    assert project.git("status", "--porcelain") == ""
    saved = tmp_path / "saved.json"
    saved.write_text(result.out)
    assert "slower" in project.perfbot("report", saved, "--format", "markdown").out.splitlines()[0]


@pytest.mark.long
def test_a_speed_up_is_an_improvement(project):
    two_commits(project, sleeper(0.012), sleeper(0.001))
    result = project.compare(*LOOSE, "-k", "target")
    assert (result.status, result.cases["target"]["outcome"]) == (0, "improved")


@pytest.mark.long
def test_a_background_thread_is_caught(project):
    work = "return sum(index * index for index in range(20_000))"
    hogs = """
        def hog():
            while True: pass
        threading.Thread(target=hog).start()
    """
    two_commits(project, library(work), library(work, top=hogs))
    assert project.compare("-k", "target").cases["target"]["outcome"] == "regressed"


@pytest.mark.long
def test_only_one_side_runs_at_a_time_and_they_take_turns(project, tmp_path):
    log = tmp_path / "calls"
    body = f"""
        import psutil
        calls = [line.split() for line in open({str(log)!r})]
        other = next((int(pid) for side, pid in calls[::-1] if side != os.getcwd()[-4:]), None)
        # A signal takes a moment to land. If the other side is never stopped, this call times out.
        while other and psutil.pid_exists(other) and psutil.Process(other).status() != "stopped":
            time.sleep(0.001)
        print(os.getcwd()[-4:], os.getpid(), file=open({str(log)!r}, "a"), flush=True)
        time.sleep(0.01)
    """
    log.touch()
    two_commits(project, library(body), library(body) + "\n")
    case = project.compare("--threshold", "500", "--timeout", "20", "-k", "target").cases["target"]
    assert (case["reason"], case["rounds"] >= 4) == (None, True)
    assert "".join(log.read_text().split()[::2]).count("basehead") >= 8


@pytest.mark.long
def test_a_rise_in_memory_is_a_regression(project):
    two_commits(
        project, library("time.sleep(0.002)"), library("time.sleep(0.002)", top="held = b'x' * 10**8")
    )
    case = project.compare(*LOOSE, "-k", "target").cases["target"]
    memory = case["metrics"]["peak_memory"]
    assert (case["outcome"], memory["verdict"], memory["unit"]) == ("regressed", "regressed", "bytes")
    assert memory["head"] - memory["base"] == pytest.approx(1e8, rel=0.1)


@pytest.mark.long
def test_new_and_removed_benchmarks_are_told_apart(project):
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0)})
    renamed = BENCHMARKS.replace("def target", "def fresh").replace("lib.work", "lib.novel")
    project.commit({"benchmarks/bench.py": renamed, "lib.py": "def novel(): return 2"})
    result = project.compare(*LOOSE)
    assert result.status == 1
    assert {name: case["outcome"] for name, case in result.cases.items()} == {
        "fresh": "new",
        "target": "removed",
        "bystander": "unchanged",
    }
    assert "novel" in result.cases["fresh"]["reason"]
    assert result.cases["fresh"]["metrics"]["latency"]["base"] is None


@pytest.mark.parametrize("how", ["settings", "subset"])
def test_head_cannot_hide_a_removal(project, how):
    source = "import perfbot\nclass {}(perfbot.Benchmark):\n  subsets = {}\n  def run(self): pass"
    quick = {"quick": {}}
    project.commit({f"benchmarks/{name}.py": source.format(name, quick) for name in ("Kept", "Dropped")})
    narrowed = {"perfbot.toml": "benchmarks = ['benchmarks/Kept.py']"}
    project.commit(narrowed if how == "settings" else {"benchmarks/Dropped.py": source.format("Dropped", {})})
    assert project.compare("--subset", "quick", "-k", "Dropped").cases["Dropped"]["outcome"] == "removed"


@pytest.mark.long
def test_an_edited_benchmark_is_not_taken_for_changed_code(project):
    benchmark = "import perfbot, time\n@perfbot.benchmark()\ndef nap(): time.sleep({})"
    project.commit({"benchmarks/nap.py": benchmark.format(0.001)})
    project.commit({"benchmarks/nap.py": benchmark.format(0.009)})
    result = project.compare(*LOOSE)
    assert result.cases["nap"]["outcome"] == "unchanged"
    assert result.json["edited_benchmarks"] == ["benchmarks/nap.py"]


@pytest.mark.parametrize("where", ["settings", "class"])
@pytest.mark.long
def test_head_cannot_loosen_its_own_threshold(project, where):
    benchmark = "import perfbot, lib\nclass Target(perfbot.Benchmark):\n  {}\n  def run(self): lib.work()"
    project.commit({"benchmarks/bench.py": benchmark.format("pass"), "lib.py": sleeper(0.002)})
    loosened = {"perfbot.toml": "threshold = 5000"} if where == "settings" else {}
    loosened = loosened or {"benchmarks/bench.py": benchmark.format("threshold = 5000")}
    project.commit({**loosened, "lib.py": sleeper(0.012)})
    result = project.compare()
    assert result.cases["Target"]["outcome"] == "regressed"
    assert "Base's value decides" in result.json["warnings"][0]


@pytest.mark.long
def test_a_changed_tree_never_passes_for_its_commit(project):
    commit = project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0.001)})
    project.write({"lib.py": "from untracked import work", "untracked.py": sleeper(0.01)})
    before = project.git("status", "--porcelain")
    result = project.perfbot("compare", "HEAD", "--format", "json", "-k", "target", *LOOSE)
    assert (result.json["dirty"], result.cases["target"]["outcome"]) == (True, "regressed")
    rows = project.sql("select commit_id, dirty from results where metric = 'latency' order by value")
    assert rows == [{"commit_id": commit, "dirty": 0}, {"commit_id": commit, "dirty": 1}]
    assert project.git("status", "--porcelain") == before


def test_run_describes_the_samples_and_keeps_them(project):
    commit, _ = two_commits(project, sleeper(0.003), library("raise ValueError"))
    result = project.perfbot("run", "HEAD~1", "--format", "json")
    assert (result.status, result.json["commit"]) == (0, commit)
    assert result.json["machine"]["os"]
    assert result.json["libraries"]["python"]
    latency = result.cases["target"]["metrics"]["latency"]
    assert 0.003 <= latency["min"] <= latency["value"] == latency["p50"] <= latency["p99"] <= latency["max"]
    assert latency["total"] == pytest.approx(latency["mean"] * latency["count"])
    (stored,) = (project.root / ".perfbot" / "runs").iterdir()
    samples = json.loads(stored.read_text())["cases"][0]["metrics"]["latency"]["samples"]
    assert sum(map(len, samples)) == latency["count"]


def test_a_class_can_fix_its_calls_or_ask_for_a_duration(project, tmp_path):
    project.commit(
        {
            "benchmarks/bench.py": f"""
                import perfbot, time

                class Fixed(perfbot.Benchmark):
                    warmup, iterations = 3, 7
                    def setup(self): self.calls = 0
                    def run(self): self.calls += 1
                    def teardown(self): print(self.calls, file=open({str(tmp_path / "calls")!r}, "a"), flush=True)

                class Long(perfbot.Benchmark):
                    min_duration = 0.4
                    def run(self): time.sleep(0.004)
            """
        }
    )
    cases = project.perfbot("run", "--format", "json").cases
    assert (tmp_path / "calls").read_text().split() == ["10"] * cases["Fixed"]["rounds"]
    assert cases["Fixed"]["metrics"]["latency"]["count"] == 7 * cases["Fixed"]["rounds"]
    assert cases["Long"]["metrics"]["latency"]["total"] >= 0.4 * cases["Long"]["rounds"]


def test_generators_and_coroutines_really_run(project):
    project.commit(
        {
            "benchmarks/bench.py": """
                import asyncio, perfbot, time

                @perfbot.benchmark()
                def generator():
                    yield time.sleep(0.01)

                @perfbot.benchmark()
                async def coroutine():
                    await asyncio.sleep(0.01)
            """
        }
    )
    cases = project.perfbot("run", "--format", "json").cases
    assert all(cases[name]["metrics"]["latency"]["min"] >= 0.009 for name in ("generator", "coroutine"))


def test_a_budget_too_small_says_what_would_do(project):
    two_commits(project, sleeper(0.4), sleeper(0.4) + "\n")
    result = project.compare("--budget", "2", "-k", "target")
    assert (result.status, result.cases["target"]["outcome"]) == (2, "inconclusive")
    # Four rounds of two sides with two calls each.
    assert result.json["least_budget"] > 4 * 2 * 2 * 0.4
    assert "cannot cover the least number of rounds" in result.err
    assert f"--budget {result.json['least_budget']:g}" in result.err
