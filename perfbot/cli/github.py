import shlex
from pathlib import Path

import click

folder = click.option(
    "--folder", required=True, type=click.Path(path_type=Path), help="The folder of the artifacts."
)


@click.group("github")
def command() -> None:
    """Comments on a pull request, or starts a run on GitHub.

    These use GITHUB_TOKEN, and GITHUB_API_URL if it is set.
    """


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
@click.option("--set", "sets", multiple=True, metavar="KEY=VALUE", help="Change a parameter. Repeatable.")
@click.option("--budget", metavar="SECONDS", help="Seconds for each comparison.")
@click.option("--backfill", metavar="OLD..NEW", help="Fill in the default branch's history for this range.")
@click.option("--bisect", metavar="GOOD..BAD", help="Find the commit in this range that made a case slower.")
@click.option("--machine", "names", multiple=True, metavar="NAME", help="Repeatable. Default: every machine.")
@click.option("--repo", metavar="OWNER/NAME", help="Default: the repository that `origin` names.")
def dispatch(
    variants: tuple[str, ...],
    sets: tuple[str, ...],
    names: tuple[str, ...],
    repo: str | None,
    **form: str | None,
) -> None:
    """Starts the machines' workflows for REVISION, a pull request or a range of commits.

    Revisions are read on GitHub's side, so push them first. The default is the tip of the default branch.
    """
    import re

    from perfbot.errors import PerfbotError
    from perfbot.git import Repository
    from perfbot.github import machines
    from perfbot.github.client import Client
    from perfbot.github.jobs import dispatch

    for key in ("revision", "base"):
        # On GitHub, HEAD would mean the default branch.
        if (text := form[key]) and re.match(r"(HEAD|@)([~^]|$)", text):
            form[key] = Repository.find().resolve(text)
    inputs = dispatch.parse_inputs({**form, "variants": " ".join(variants), "set": shlex.join(sets)})
    if not (repo and names):
        repository = Repository.find()
        for name in () if repo else names:
            machines.require(repository.root, name)
        repo = repo or dispatch.repository_name(repository)
        names = names or tuple(machines.of_project(repository) or machines.installed(repository.root))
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


def _use_token() -> None:
    """Let git use the job's token until the command ends."""
    from perfbot.github import actions

    click.get_current_context().with_resource(actions.git_credentials())


@command.command("plan", hidden=True)
@click.option("--machine", required=True)
def plan_step(machine: str) -> None:
    from perfbot.github.jobs.plan_job import PlanJob

    _use_token()
    PlanJob(machine).run()


@command.command("fetch", hidden=True)
@click.option("--plan", "text", required=True)
def fetch_step(text: str) -> None:
    from perfbot.github.jobs import measure, plan

    _use_token()
    measure.fetch(plan.parse(text))


@command.command("measure", hidden=True)
@click.option("--plan", "text", required=True)
@click.option("--shard", type=click.IntRange(min=1), required=True)
@click.option("--python")
@click.option("--require-device")
@click.option("--counts-only", type=bool, default=False)
@folder
def measure_step(text: str, shard: int, folder: Path, **given: str | bool | None) -> None:
    from perfbot.github.jobs import measure
    from perfbot.github.jobs.plan import parse
    from perfbot.github.watch import bisect

    plan = parse(text)
    if plan.leads:
        bisect.run(plan, folder, given)
    else:
        measure.run(plan, shard, folder, given)


@command.command("report", hidden=True)
@click.option("--plan", "text")
@click.option("--result")
@folder
def report_step(text: str | None, result: str | None, folder: Path) -> None:
    from perfbot.github.jobs import report
    from perfbot.github.jobs.plan import parse
    from perfbot.github.watch import tell

    _use_token()
    plan = parse(text) if text else None
    if plan and plan.leads:
        tell.TellJob(plan.machine).run(plan, folder)
    else:
        report.ReportJob(plan.machine if plan else report.machine_of_event(), folder).run(plan, result)


@command.command("obey", hidden=True)
def obey_step() -> None:
    from perfbot.github.jobs import commands

    _use_token()
    commands.run()


@command.command("nightly", hidden=True)
def nightly_step() -> None:
    from perfbot.github.jobs import nightly

    _use_token()
    nightly.run()


@command.command("pages", hidden=True)
def pages_step() -> None:
    from perfbot.github.jobs import pages

    pages.check()
