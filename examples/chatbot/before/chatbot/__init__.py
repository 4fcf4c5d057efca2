"""A chat service around a small Llama."""
