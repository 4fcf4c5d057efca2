"""What the docs of releases 0.1.0 and 0.2.0 show keeps working, and what they stored opens."""

import inspect
import json
import pkgutil
import shutil

import click
import msgspec
import pytest

from perfbot import api, records, variants
from perfbot.bisect.records import Bisection
from perfbot.cli import main
from perfbot.explain.records import Explanation
from perfbot.history.backfill import Backfill
from perfbot.history.records import Difference, Trend
from perfbot.importers import Summary
from perfbot.metrics import BUILT_IN
from perfbot.report import render
from perfbot.report.variants import VariantTable
from perfbot.settings import Settings
from perfbot.store import Store
from tests.support import ROOT, holds

NAMES = json.loads((ROOT / "tests/released_names.json").read_text())
SAMPLES = ROOT / "tests/store/formats"
RECORD_OF_COMMAND = {
    "compare": records.Comparison,
    "run": records.Run,
    "backfill": Backfill,
    "explain": Explanation,
    "bisect": Bisection,
    "trend": Trend,
    "diff": Difference,
    "variants": VariantTable,
    "import": Summary,
}


def test_python_names():
    for name in NAMES["python"]:
        pkgutil.resolve_name(name)
    assert set(NAMES["variants"]) <= set(variants.names())


@pytest.mark.parametrize("name", NAMES["keywords"])
def test_keywords_of_functions(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters
    accepted = {*parameters, *(api.CommonOptions.__annotations__ if "options" in parameters else ())}
    assert set(NAMES["keywords"][name].split()) <= accepted


@pytest.mark.parametrize("name", NAMES["commands"])
def test_commands_with_their_options_and_choices(name):
    command = main
    for word in name.split()[1:]:
        command = command.get_command(click.Context(command), word)
    accepted = set()
    for option in command.params:
        for spelling in (*option.opts, *option.secondary_opts):
            accepted.add(spelling)
            accepted.update(f"{spelling}={choice}" for choice in getattr(option.type, "choices", ()))
    assert set(NAMES["commands"][name].split()) <= accepted


def test_settings():
    assert set(NAMES["settings"]) <= set(Settings.__struct_fields__)
    assert set(NAMES["github_settings"]) <= set(Settings().github.__struct_fields__)


def test_environment_variables_are_still_read():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "perfbot").rglob("*.py"))
    assert not [name for name in NAMES["environment_variables"] if f'"{name}"' not in source]


def test_workflows_and_actions_that_users_call():
    assert not [path for path in NAMES["workflows"] if not (ROOT / ".github" / path).is_file()]


def test_metrics_and_their_units():
    assert NAMES["metrics"].items() <= {name: kind.unit for name, kind in BUILT_IN.items()}.items()


def json_names(kind, path=""):
    """Yields each field's path, as in `.cases.id`, and each fixed value, as in `.cases.outcome=failed`."""
    yield path
    match kind:
        case msgspec.inspect.StructType():
            for field in kind.fields:
                yield from json_names(field.type, f"{path}.{field.encode_name}")
        case msgspec.inspect.UnionType():
            for member in kind.types:
                yield from json_names(member, path)
        case msgspec.inspect.CollectionType():
            yield from json_names(kind.item_type, path)
        case msgspec.inspect.DictType():
            yield from json_names(kind.value_type, path)
        case msgspec.inspect.LiteralType():
            yield from (f"{path}={value}" for value in kind.values)


@pytest.mark.parametrize("command", NAMES["json"])
def test_json_fields_and_outcomes(command):
    released = {
        f".{parent}.{field}" if parent else f".{field}"
        for parent, fields in NAMES["json"][command].items()
        for field in fields.split()
    }
    assert released <= set(json_names(msgspec.inspect.type_info(RECORD_OF_COMMAND[command])))


@pytest.fixture
def comparison():
    return records.read(SAMPLES / "comparison-1.json", records.Comparison)


def test_the_fields_that_a_report_adds(comparison):
    assert set(NAMES["report_json"].split()) <= json.loads(render([comparison], "json")).keys()


def test_a_templates_blocks_variables_and_filters(comparison, tmp_path):
    names = {kind: text.split() for kind, text in NAMES["template"].items()}
    expressions = [
        *names["variables"],
        *(f"sections[0].{name}" for name in names["section"]),
        *(f"sections[0].changed.{name}" for name in names["listing"]),
        *(f"'text' | {name}" for name in names["filters"]),
    ]
    template = tmp_path / "comment.j2"
    template.write_text(" ".join(f"{{{{ ({expression}) is defined }}}}" for expression in expressions))
    assert render([comparison], "markdown", template=template).split() == ["True"] * len(expressions)
    blocks = "".join(f"{{% block {name} %}}{name} {{% endblock %}}" for name in names["blocks"])
    template.write_text('{% extends "comment.md.j2" %}' + blocks)
    assert render([comparison], "markdown", template=template).split() == names["blocks"]


@pytest.mark.parametrize("view", NAMES["sql"])
def test_the_columns_of_sql_views(view, tmp_path):
    columns = {column["name"] for column in Store(tmp_path).query(f"pragma table_info({view})")}
    assert set(NAMES["sql"][view].split()) <= columns


@pytest.fixture(params=["with its index", "without its index"])
def copy_store(request, project):
    """Gives a function that puts a sample in the project. Its run files must still be the same afterwards."""
    store = project.root / ".perfbot"
    originals = []

    def copy(name):
        project.commit()
        shutil.copytree(SAMPLES / name / "runs", store / "runs")
        originals.extend((SAMPLES / name / "runs").iterdir())
        if request.param == "with its index":
            shutil.copy(SAMPLES / name / "results.db", store)
        return json.loads((SAMPLES / name / "rows.json").read_text())

    yield copy
    for original in originals:
        assert (store / "runs" / original.name).read_bytes() == original.read_bytes()


def test_a_store_of_0_1_0_opens_whole(project, copy_store):
    rows = copy_store("store-1")
    assert project.sql("select benchmark, metric, value, source from results order by 1, 2, 3") == rows


def test_a_store_of_0_2_0_opens_whole(project, copy_store):
    for view, released in copy_store("store-2").items():
        rows = project.sql(f"select {', '.join(released[0])} from {view}")
        assert sorted(rows, key=str) == sorted(released, key=str)


def test_a_store_of_0_2_0_takes_a_new_run_into_its_series(project, copy_store):
    copy_store("store-2")
    store = Store(project.root)
    stored = store.files.read(max(store.files.ids()))
    store.add([msgspec.structs.replace(stored, id="later", commit=project.git("rev-parse", "HEAD"))])
    trend = project.perfbot("trend", "--metric", "accepted", "--include", "all", "--format", "json")
    (series,) = trend.json["series"]
    assert (series["unit"], series["higher_is_better"], len(series["points"])) == ("tokens", True, 3)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("store-*/runs/*.json")), ids=lambda path: path.stem[:29])
def test_no_field_of_a_released_run_is_lost(path):
    opened = json.loads(records.to_json(records.read(path, records.Run)))
    assert holds(opened, json.loads(path.read_text()))
