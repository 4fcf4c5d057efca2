"""Jinja templates. Installed as `perfbot.templates`."""
