import os
import re
from pathlib import Path
from typing import Any

import click

from perfbot.errors import PerfbotError

folder = click.option("--folder", required=True, type=Path)


@click.group("github")
@click.pass_context
def command(context: click.Context) -> None:
    """Comments on a pull request, or starts a run on GitHub.

    These use GITHUB_TOKEN, and GITHUB_API_URL if it is set.
    """
    from perfbot.github import actions

    # The step that measures runs a pull request's code, so its git never gets the job's token.
    if context.invoked_subcommand != "measure":
        context.with_resource(actions.git_credentials())


@command.command()
@click.option("--repo", required=True, metavar="OWNER/NAME", help="The repository.")
@click.option("--pr", required=True, type=click.IntRange(min=1), metavar="N", help="The pull request.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
def comment(repo: str, pr: int, files: tuple[Path, ...]) -> None:
    """Creates or updates the pull request's comment from saved `compare` JSON.

    Each machine in the files gets a section, and other machines' sections stay.
    The exit status is 0 once the comment stands, whatever it reports.
    """
    from perfbot.github.comment.sections import post

    click.echo(post(repo, pr, files))


@command.command()
@click.argument("revision", required=False)
@click.option("--base", metavar="REV", help="Compare with the merge base with this revision.")
@click.option("--pr", "pull_request", metavar="N", help="Measure this pull request, and comment on it.")
@click.option("-k", "filter", metavar="TEXT", help="Keep the cases whose id holds this text.")
@click.option("--model-id", metavar="ID", help="Measure this model instead of the benchmarks' own.")
@click.option("--variant", "variants", multiple=True, metavar="NAME", help="Keep this variant. Repeatable.")
@click.option("--set", multiple=True, metavar="KEY=VALUE", help="Change a parameter. Repeatable.")
@click.option("--base-with", multiple=True, metavar="REQ", help="Install this for base only. Repeatable.")
@click.option("--head-with", multiple=True, metavar="REQ", help="Install this for head only. Repeatable.")
@click.option("--base-python", metavar="PATH", help="The interpreter on the runner that base runs on.")
@click.option("--head-python", metavar="PATH", help="The interpreter on the runner that head runs on.")
@click.option("--budget", metavar="SECONDS", help="Seconds for each comparison.")
@click.option("--backfill", metavar="OLD..NEW", help="Fill in the default branch's history for this range.")
@click.option("--bisect", metavar="GOOD..BAD", help="Find the commit in this range that made a case slower.")
@click.option("--machine", "names", multiple=True, metavar="NAME", help="Repeatable. Default: every machine.")
@click.option("--repo", metavar="OWNER/NAME", help="Default: the repository that `origin` names.")
def dispatch(names: tuple[str, ...], repo: str | None, **form: Any) -> None:
    """Starts the machines' workflows for REVISION, a pull request or a range of commits.

    Revisions are read on GitHub's side, so push them first. The default is the tip of the default branch.
    """
    from perfbot.git import Repository
    from perfbot.github import machines
    from perfbot.github.client import Client
    from perfbot.github.jobs import dispatch

    for key in ("revision", "base"):
        # On GitHub, HEAD would mean the default branch.
        if (text := form[key]) and re.match(r"(HEAD|@)([~^]|$)", text):
            form[key] = Repository.find().resolve(text)
    inputs = dispatch.parse_inputs(form)
    if not (repo and names):
        repository = Repository.find()
        if not repo:
            machines.require(repository.root, *names)
            repo = machines.repository_in(repository.ask("config", "remote.origin.url")) or os.environ.get(
                "GITHUB_REPOSITORY"
            )
        names = names or tuple(machines.of_project(repository) or machines.installed(repository.root))
    if not repo:
        raise PerfbotError(
            "The remote `origin` is not on GitHub. Name the repository with --repo OWNER/NAME."
        )
    if not names:
        raise PerfbotError("This clone has no measure workflow. Run `perfbot init`, or pass --machine.")
    client = Client(repo)
    branch = client.call(lambda: client.repository.default_branch, "read the repository", "contents: read")
    for name in dict.fromkeys(names):
        click.echo(
            f"Started on {name}: {dispatch.start(client, machines.workflow_path(name), inputs, branch)}"
        )


@command.command()
def hook() -> None:
    """Prints the job-started hook that keeps forks' pull requests off a self-hosted runner."""
    from importlib.resources import files

    click.echo((files("perfbot.templates") / "job-started.sh").read_text("utf-8"), nl=False)


# The rest are the steps of perfbot's own actions, and change together with them.


@command.command("plan", hidden=True)
@click.option("--machine", required=True)
def plan_step(machine: str) -> None:
    from perfbot.github.jobs.plan_job import PlanJob

    PlanJob(machine).run()


@command.command("fetch", hidden=True)
@click.option("--plan", "text", required=True)
def fetch_step(text: str) -> None:
    from perfbot.github.jobs import measure, plan

    measure.fetch(plan.parse(text))


@command.command("measure", hidden=True)
@click.option("--plan", "text", required=True)
@click.option("--shard", type=int, required=True)
@click.option("--python")
@click.option("--require-device")
@click.option("--counts-only", type=bool)
@folder
def measure_step(text: str, shard: int, folder: Path, **given: Any) -> None:
    from perfbot.github.jobs import measure, plan

    measure.run(plan.parse(text), shard, folder, given)


@command.command("report", hidden=True)
@click.option("--plan", "text")
@click.option("--result")
@folder
def report_step(text: str | None, result: str | None, folder: Path) -> None:
    from perfbot.github.jobs import report, watch
    from perfbot.github.jobs.plan import parse

    plan = parse(text) if text else None
    if plan and plan.leads:
        watch.WatchJob(plan.machine).run(plan, folder)
    else:
        report.ReportJob(plan.machine if plan else report.machine_of_event()).run(plan, result, folder)


@command.command("obey", hidden=True)
def obey_step() -> None:
    from perfbot.github.jobs import commands

    commands.run()


@command.command("nightly", hidden=True)
def nightly_step() -> None:
    from perfbot.github.jobs import nightly

    nightly.run()


@command.command("pages", hidden=True)
def pages_step() -> None:
    from perfbot.github.jobs import pages

    pages.check()
