"""Ready-made benchmarks, one file for each model. Installed as `perfbot.models`."""
