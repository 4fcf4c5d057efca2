"""The scheduled job. It only starts the machines' workflows, one run for each task of the night."""

from perfbot.git import Repository
from perfbot.github import machines
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.hosted import HostedJob


def run() -> None:
    for machine in machines.installed(Repository.find().root):
        job = HostedJob(machine)
        for branch in job.branches() if job.options.push == "nightly" else ():
            job.start(DispatchInputs(nightly="push", revision=branch))
        job.start(DispatchInputs(nightly="watch"))
