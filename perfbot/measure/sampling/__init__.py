"""The measuring core: one queue (`scheduler`) of one kind of round (`rounds`), under one judge (`judge`)."""
