"""A server under load, with a stand-in on loopback."""

import contextlib
import json
import re
import statistics
from pathlib import Path

import psutil
import pytest

import perfbot
from perfbot.errors import BenchmarkError
from tests.programs.support import follow_recipe, recorded_by

STANDIN = Path(__file__).with_name("standin.py")
# The planted changes are large, and their exact size is not worth further rounds.
FILES = {"standin.py": STANDIN.read_text(), "perfbot.toml": "threshold = 40"}
BENCHMARK = """
import perfbot
class Serve(perfbot.Server):
    command = "python standin.py {port}"
    new_tokens = 8
    concurrency = 3
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    """What the stand-ins have noted."""
    file = tmp_path / "log"
    monkeypatch.setenv("STANDIN_LOG", str(file))
    return lambda: [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def still_running(log):
    processes = []
    for pid in {note.get("child", note["pid"]) for note in log()}:
        with contextlib.suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes


@pytest.fixture
def serve(as_a_worker, log, monkeypatch):
    # Nothing may go through a proxy, and this one cannot even be parsed.
    monkeypatch.setenv("http_proxy", "unknown://")
    monkeypatch.delenv("no_proxy", raising=False)

    def call(habits, **options):
        Path("habits.json").write_text(json.dumps(habits))
        options = {"command": ["python", STANDIN, "{port}"], "new_tokens": 8, **options}
        return recorded_by(perfbot.Server, **options)[0]

    yield call
    # The controller's job, where there is one.
    for process in still_running(log):
        process.kill()


def compare(project, base, head, *arguments):
    project.commit({**FILES, "benchmarks/serve.py": BENCHMARK, "habits.json": json.dumps(base)})
    project.commit({"habits.json": json.dumps(head)})
    return project.compare(*arguments)


@pytest.mark.parametrize(
    ("habits", "tokens", "gaps"),
    [
        ({"health": 404}, 8, 7),
        ({"chunk": 2, "loading": 0.3}, 8, 3),
        ({"chunk": 2, "usage": False, "field": "reasoning_content"}, 4, 3),
    ],
)
def test_tokens_are_counted_and_timed_whatever_the_chunks_hold(serve, habits, tokens, gaps):
    values = serve({"prefill": 0.05, "gap": 0.01, **habits})
    (latency,), (first,), per_token = (values[name] for name in perfbot.metrics.REQUEST_TIMES)
    assert 0.06 <= first < latency and len(per_token) == gaps
    assert values["throughput"][0] <= tokens / latency
    assert values["throughput"][0] * latency == pytest.approx(tokens, rel=0.4)
    assert statistics.fmean(per_token) * (tokens - tokens / (gaps + 1)) == pytest.approx(
        latency - first, rel=0.4
    )


def test_requests_are_greedy_streams_with_prompts_that_differ_from_their_start(serve, log):
    values = serve(
        {"prefill": 0.2}, concurrency=3, model_id="tiny", prompt="Hi", request={"ignore_eos": True}
    )
    requests = [note for note in log() if "body" in note]
    assert [len(values[name]) for name in ("latency", "throughput")] == [3, 1]
    assert max(note["at_once"] for note in requests) == 3
    prompts = sorted(note["body"].pop("messages")[0]["content"] for note in requests)
    assert prompts == ["1. Hi", "2. Hi", "3. Hi"]
    fields = {"model": "tiny", "max_tokens": 8, "temperature": 0, "stream": True, "ignore_eos": True}
    assert requests[0]["body"] == {**fields, "stream_options": {"include_usage": True}}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("status", "(?s)HTTP 500.*No room in the cache"),
        ("data", "Out of blocks"),
        ("error", "Out of blocks"),
        ("cut", "`finish_reason` None"),
        ("abort", "`finish_reason` 'abort'"),
        ("silence", "0 chunks of text"),
        ("death", "Exited with status 7"),
        ("start", "Exited with status 1"),
    ],
)
def test_one_bad_request_among_good_ones_is_a_failure(serve, fault, message):
    with pytest.raises(BenchmarkError, match=message):
        serve({"fault": fault}, concurrency=3)


@pytest.mark.long
def test_slower_tokens_are_found_shown_and_stored(project, log):
    result = compare(project, {"gap": 0.004}, {"gap": 0.016}, "--affected")
    case = result.cases["Serve"]
    assert (result.status, case["outcome"], case["warnings"]) == (1, "regressed", [])
    assert case["metrics"]["per_token_latency"]["verdict"] == "regressed"
    assert case["metrics"]["throughput"]["unit"] == "tokens/s" and "first_call" not in case["metrics"]
    prompts = {side: set() for side in ("base", "head")}
    for note in log():
        prompts[note["folder"]].update(
            message["content"] for message in note.get("body", {}).get("messages", ())
        )
    assert prompts["base"] == prompts["head"] and not still_running(log)

    saved = project.root.parent / "result.json"
    saved.write_text(result.out)
    open_rows = project.perfbot("report", saved, "--format", "markdown").out.partition("<details>")[0]
    for label in ("latency", "time to first token", "latency per token"):
        assert re.search(rf"\| {label} \|([^|]*\|){{3}}([^|]* → [^|]*\|){{3}}", open_rows), open_rows
    assert "| throughput |" in open_rows and "| peak memory |" in open_rows and "explain" not in open_rows
    stored = {row["metric"] for row in project.sql("select metric from results")}
    assert stored >= {"time_to_first_token.p99", "per_token_latency.p50", "latency.p90", "throughput"}


@pytest.mark.long
def test_a_slower_start_is_found_and_then_timed_one_side_at_a_time(project, log):
    case = compare(project, {"loading": 0.5}, {"loading": 1.5}).cases["Serve"]
    assert case["outcome"] == case["metrics"]["load_time"]["verdict"] == "regressed"
    starts = [index for index, note in enumerate(log()) if "child" in note]
    # Requests come between the two starts of each round but the first.
    assert starts[:2] == [0, 1] and starts[3] > starts[2] + 1


@pytest.mark.long
def test_servers_that_do_not_fit_run_one_at_a_time(project, log):
    habits = {"takes_all_memory": True}
    case = compare(project, habits, {**habits, "gap": 0.01}).cases["Serve"]
    assert case["outcome"] == "regressed" and "each side ran alone" in case["warnings"][0]
    assert not still_running(log)


@pytest.mark.long
def test_a_server_that_cuts_its_answers_short_under_load_is_not_faster(project, log):
    case = compare(project, {}, {"fault": "short"}).cases["Serve"]
    assert case["outcome"] == case["metrics"]["tokens_per_request"]["verdict"] == "regressed"


@pytest.mark.long
@pytest.mark.parametrize(
    ("head", "outcome", "words"),
    [
        ({"fault": "death"}, "failed", "The engine has crashed"),
        ({"fault": "start"}, "failed", "The weights are missing"),
        ({"word": "noun "}, "wrong_output", "noun"),
    ],
)
def test_a_server_that_dies_or_says_something_else_does_not_pass(project, log, head, outcome, words):
    case = compare(project, {}, head).cases["Serve"]
    assert case["outcome"] == outcome and words in case["reason"]
    assert not still_running(log)


@pytest.mark.long
def test_the_recipe_compares_a_server(project, log):
    project.commit({**FILES, "habits.json": '{"gap": 0.0005}'})
    project.write({"habits.json": '{"gap": 0.003}'})

    def with_standin(script):
        script = script.replace("transformers serve {model_id} --port", "python standin.py")
        return re.sub("pip install .*", "", script)

    done = follow_recipe("servers.md", project, with_standin)
    assert done.returncode == 1 and "Serve[concurrency=8]" in done.stdout, done.stdout + done.stderr
    assert "p99" in done.stdout
