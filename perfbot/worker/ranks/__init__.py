"""A case in several processes: a leader passes each command to the ranks, and makes one reply of theirs."""
