"""MiniLM: sentence embeddings over a sweep of batch sizes."""

import perfbot


class MiniLM(perfbot.TextEmbedding):
    """Subclass it, or pass `--set`, to change the sizes or any other option of TextEmbedding."""

    model_id = "sentence-transformers/all-MiniLM-L6-v2"
    variants = ["eager", "mlx"]
    params = {"batch_size": [2**power for power in range(11)], "sequence_length": [256]}
    subsets = {"small": {"batch_size": [1, 2, 4, 8]}}
