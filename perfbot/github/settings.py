"""The `[github]` table of the settings."""

from msgspec import Struct


class GitHubSettings(Struct, frozen=True, kw_only=True):
    pass
