"""One file for each command, which it exposes as `command`. Heavy imports stay inside functions."""
