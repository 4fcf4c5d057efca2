class BlockedWords:
    """A logits processor that keeps the model from saying certain words."""

    def __init__(self, tokenizer, words):
        self.tokenizer = tokenizer
        self.words = words

    def find_tokens(self):
        texts = (self.tokenizer.decode([index]) for index in range(len(self.tokenizer)))
        return [index for index, text in enumerate(texts) if text.strip().lower() in self.words]

    def __call__(self, input_ids, scores):
        # Looked up here, so that the list of words can change while the service runs.
        scores[:, self.find_tokens()] = float("-inf")
        return scores
