"""SmolLM2 behind `transformers serve`, which needs `pip install "transformers[serving]"`."""

from importlib.util import find_spec

import perfbot


class Serve(perfbot.Server):
    """Subclass it, or pass `--set`, to change the model, the command or any other option of Server."""

    command = "transformers serve {model_id} --port {port}"
    model_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    new_tokens = 32
    params = {"concurrency": [1, 8]}

    def setup(self) -> None:
        if self.command == Serve.command and not all(map(find_spec, ("fastapi", "openai", "uvicorn"))):
            raise perfbot.Skip('Needs the server of transformers: `pip install "transformers[serving]"`.')
