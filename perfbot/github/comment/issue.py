"""News that is told once: in a comment, or in the one open issue that each machine has."""

import hashlib

from github.Issue import Issue

from perfbot.github.client import ACTIONS_LOGIN, Client


def post_once(client: Client, number: int, text: str) -> None:
    """Comment, unless a comment of ours starts with the same line."""
    thread = client.repository.get_issue(number)

    def post() -> None:
        # Each attempt looks first: the reply to a POST can get lost.
        if not client.own_comments(thread.get_comments(), text.partition("\n")[0]):
            thread.create_comment(text)

    client.call(post, f"comment on #{number}", "pull-requests: write")


def tell(client: Client, machine: str, key: object, text: str) -> None:
    """Open the machine's issue with this news, or comment on it if it is open. Only people close it."""
    own = f"<!-- perfbot:issue {machine} -->"
    marker = f"<!-- perfbot:news {hashlib.sha256(repr(key).encode()).hexdigest()[:16]} -->"

    def find_or_open() -> Issue:
        for issue in client.repository.get_issues(state="open", creator=ACTIONS_LOGIN):
            if (issue.body or "").startswith(own):
                return issue
        title = f"perfbot: something on {machine} got slower or could not run"
        return client.repository.create_issue(title, f"{own}\n{marker}\n{text}")

    issue = client.call(find_or_open, "open an issue", "issues: write")
    if marker not in issue.body:
        post_once(client, issue.number, f"{marker}\n{text}")
