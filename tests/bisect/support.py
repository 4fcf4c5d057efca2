"""Histories whose effects are far too large for noise to matter."""

BENCHMARK = """
    import perfbot, lib

    @perfbot.benchmark()
    def target():
        return lib.work()
"""
# Nothing short of a planted effect reaches this.
SETTINGS = "threshold = 150\nexplain = false\n"


def library(seconds, result=1):
    return f"import time\n\ndef work():\n    time.sleep({seconds})\n    return {result}\n"


FAST, SLOW = library(0.001), library(0.02)
