"""The step that keeps the dashboard from replacing another site, and a private one from being public."""

from typing import Any

from perfbot import settings
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions
from perfbot.github.client import Client

OTHER_SITE = (
    "The dashboard would replace the Pages site that {} publishes. To add it to that site, run "
    "`perfbot sync && perfbot site _site/perf` where the site is built."
)


def check() -> None:
    repository = actions.event().repository
    options = settings.load(Repository.find().project).github
    site = Client(repository.full_name).read("pages", dict[str, Any], "pages: write")
    if site.get("build_type") == "legacy":
        raise PerfbotError(OTHER_SITE.format("a branch"))
    if repository.private and site.get("public") is not False and not options.public_pages:
        raise PerfbotError(
            "This repository is private, and its Pages site is open to everyone, so nothing was published. "
            "Make the site private under Settings > Pages, or set `public_pages = true` under [github]."
        )
    actions.set_outputs(data_branch=options.data_branch)
