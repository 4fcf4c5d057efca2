"""Plants known slowdowns, and scores perfbot beside asv and pytest-benchmark. See docs/accuracy.md."""
