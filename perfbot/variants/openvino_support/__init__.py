"""The workloads of the `openvino` variant, and the environment that they run in."""
