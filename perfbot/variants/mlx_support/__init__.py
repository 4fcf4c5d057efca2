"""The workloads of the `mlx` variant. Importing any of these modules imports MLX."""
