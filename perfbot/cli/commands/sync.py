import click


@click.command()
def command() -> None:
    """Exchanges stored runs with the data branch of `origin`.

    Takes the runs that this clone lacks, sends those that the branch lacks, and rebuilds a damaged index.
    """
    from perfbot import settings
    from perfbot.git import Repository
    from perfbot.github.actions import git_credentials
    from perfbot.store.branch import sync

    repository = Repository.find()
    name = settings.load(repository.root).github.data_branch
    with git_credentials():
        received, sent = sync(repository, name)
    click.echo(
        f"Received {received} run{'' if received == 1 else 's'} from origin's {name}, and sent {sent}."
    )
