class BlockedWords:
    """A logits processor that keeps the model from saying certain words."""

    def __init__(self, tokenizer, words):
        self.tokenizer = tokenizer
        self.words = words
        self.blocked = self.find_tokens()

    def find_tokens(self):
        vocabulary = self.tokenizer.get_vocab()
        return [index for token, index in vocabulary.items() if token.lstrip("Ġ").lower() in self.words]

    def __call__(self, input_ids, scores):
        scores[:, self.blocked] = float("-inf")
        return scores
