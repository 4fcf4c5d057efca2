import perfbot


class GPT2(perfbot.TextGeneration):
    params = {"cache": ["static", "default"]}
    prompt_tokens = 256
    new_tokens = 32
    device = "cpu"
    threads = 1
    # The example is about a large change, and ruling out a small one takes many more rounds.
    threshold = 10

    def model(self):
        from transformers import GPT2Config, GPT2LMHeadModel

        return GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=256, n_head=4, vocab_size=1000))

    def generate_options(self):
        return {"cache_implementation": "static"} if self.cache == "static" else {}
