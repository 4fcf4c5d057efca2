"""The controller: checkouts, workers, rounds and the budget. Never imports user code."""
