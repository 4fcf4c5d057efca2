"""The scheduled job. It only starts the machines' workflows, one run for each task of the night."""

from perfbot.git import Repository
from perfbot.github import machines
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.hosted import HostedJob


def run() -> None:
    jobs = [HostedJob(machine) for machine in machines.installed(Repository.find().root)]
    for job in jobs:
        with job.carrying_on():
            for branch in job.branches() if job.options.push == "nightly" else ():
                job.start(DispatchInputs(nightly="push", revision=branch))
            if job.options.nightly_with:
                job.start(DispatchInputs(nightly="with"))
            job.start(DispatchInputs(nightly="watch"))
    for job in jobs:
        job.finish()
