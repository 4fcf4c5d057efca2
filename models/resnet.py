"""ResNet-50, or another image classifier of transformers, on random images."""

from typing import Any

import perfbot
from perfbot.benchmarks.pretrained import Pretrained


class ResNet(Pretrained):
    """Subclass it, or pass `--set`, to change `model_id`, `batch_size` or `image_size`."""

    model_id = "microsoft/resnet-50"
    image_size = 224
    variants = ["eager", "channels_last", "autocast", "channels_last+compiled"]
    subsets = {"quick": {"variant": ["eager", "channels_last"]}}

    def model(self) -> Any:
        from transformers import AutoModelForImageClassification

        # The images get the dtype of the weights.
        self.dtype = self._dtype()
        return self._load_model(AutoModelForImageClassification)

    def inputs(self) -> Any:
        shape = (self.batch_size, 3, self.image_size, self.image_size)
        return perfbot.random_tensor(shape, values=(-2, 2), dtype=self.dtype)
