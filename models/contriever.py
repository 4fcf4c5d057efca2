"""Contriever: sentence embeddings over a sweep of batch sizes."""

import perfbot


class Contriever(perfbot.TextEmbedding):
    """Subclass it, or pass `--set`, to change the sizes or any other option of TextEmbedding."""

    model_id = "facebook/contriever-msmarco"
    variants = ["eager", "mlx"]
    params = {"batch_size": [2**power for power in range(11)], "sequence_length": [256]}
    subsets = {"small": {"batch_size": [1, 2, 4, 8]}}
