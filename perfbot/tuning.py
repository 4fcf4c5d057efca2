"""Every number that tunes the measuring core, with its reason. docs/method.md says how they work together.

The error rates and priors were chosen with `python -m bench.simulated errors`. Run it after changing one.
"""

# Error rates.

# The chance of a false `regressed` or `improved` in a whole comparison, and that a reported interval misses.
ALPHA = 0.01
# To be wrongly called unchanged, the truth must lie beyond one end of its interval, so that may miss twice as often.
CLEARING_ALPHA = 2 * ALPHA
# The parts of a test's alpha for each interim analysis, of which there may be many, and for the one final analysis.
INTERIM_SHARE = 1 / 25
FINAL_SHARE = 1 / 4
# Alpha is split as if among this many cases at least, because the prior can be tenfold wrong about a single case.
LEAST_CASES = 5
# The leading metrics get most of a case's alpha, as its verdict is usually theirs.
LEADING_SHARE = 0.8

# The model.

# Degrees of freedom of a round's error. Few enough that a wild round weighs little, and no fewer, or intervals shrink.
ERROR_TAILS = 8
# A round's reading of its own noise is never trusted beyond this many degrees of freedom.
MOST_DEGREES_OF_FREEDOM = 12
# Log-normal priors, as a median and the standard deviation of the log.
# A machine's usual offset between two processes, which was 0.3% to 1% on those measured so far.
USUAL_OFFSET = (0.006, 0.8)
# The error of a round that cannot measure its own noise. Memory repeats to 0.1%, and a load only to 30%.
UNMEASURED_ERROR = (0.02, 1.5)
# How far off a stored usual offset may be, and the chance that it no longer holds at all.
STORED_OFFSET_SPREAD = 0.3
STALE_CHANCE = 0.1
# A case's offset as a multiple of its machine's: most cases are alike, and some are far worse. By share of the cases.
CASE_OFFSETS = {0.7: (1.0, 0.5), 0.3: (2.2, 1.05)}
# Forks of one pair of interpreters share an offset that they cannot average out. Its standard deviation is at least
# this part of the forks' own, and at least this much.
SHARED_OFFSET_SHARE = 0.25
LEAST_SHARED_OFFSET = 0.003

# Rounds.

# Two rounds cannot tell a slowdown from a process that is slow one time in ten, so a case takes four if it can.
LEAST_ROUNDS = 4
# A case whose round takes this part of the budget, and at least a slow case's seconds, may stop after two.
EXPENSIVE_ROUND_SHARE = 1 / 60
EXPENSIVE_ROUND_SECONDS = 2.0
# A case that is undecided then will stay so.
MOST_ROUNDS = 150
# A sure change is measured on until its interval reaches this many thresholds, or this part of the change, to each
# side. Its size is worth that, but no more than so many rounds or seconds.
PRECISE_THRESHOLDS = 1.5
PRECISE_SHARE = 0.2
PATIENT_ROUNDS = 10
PATIENT_SECONDS = 60.0
# Interpreters that took longer than this to start are forked for several rounds, up to so many.
EXPENSIVE_START_SECONDS = 0.5
ROUNDS_PER_INTERPRETER = 8
# Failed attempts may take this many timeouts off the budget: enough to confirm two hangs, which takes two each.
LOST_TIMEOUTS = 4

# Turns.

# Short, so that noise hits both sides alike, but well over the part of a millisecond that a swap costs.
TURN_SECONDS = 0.0025
# A thread pool takes a while to wake, and Python hands the GIL to a background thread only after 5 ms.
THREADED_TURN_SECONDS = 0.01
GIL_TURN_SECONDS = 0.03
# A turn inside a call is long enough that starting from the other side's caches does not show.
STEP_TURN_SECONDS = 0.02
# Where one side is this many times as fast, each of its turns starts on emptied caches. Its turns then last the first
# of these seconds, unless the slower side's would pass the second.
LOPSIDED = 1.5
LOPSIDED_TURN_SECONDS = (0.01, 0.25)
# Shorter calls are timed in batches, so that the clock's own cost does not show.
SAMPLE_SECONDS = 0.0002
# A round with more calls than this times them in batches too, which keeps stored runs small.
MOST_SAMPLES = 200
# Each side's calls in a round. Longer rounds than the usual are taken only while the change looks small.
LEAST_TIMED_SECONDS = 0.04
USUAL_TIMED_SECONDS = 3.0
# Calls come in tens, to see a cost on every tenth call, unless they are slower than this.
SLOW_CALL_SECONDS = 0.3
# A round of slow calls makes this many at least, if they are cheap beside loading and tracing.
SLOW_CALLS = 4
# A turn whose threads waited for cores for more than this part of it says more about the machine than the code.
CROWDED = 0.1
# About what a page fault costs in a virtual machine, and the part of a call from which their cost matters.
PAGE_FAULT_SECONDS = 2e-6
PAGE_FAULT_SHARE = 0.01

# Rare costs, leaks and turns that mislead.

# A case passes only after a long round: so many calls on each side, or so many seconds of them.
LONG_ROUND_CALLS = 1000
LONG_ROUND_SECONDS = 5.0
# It also keeps to the first of these parts of the case's equal share of the budget, or the second if that is short.
LONG_ROUND_SHARES = (0.1, 0.25)
# A leak counts if a long round, or this many seconds of calls, would add `memory_threshold_mb`.
LEAK_SECONDS = 10.0
# An allocator that fills its pools grows by less than this many bytes.
LEAST_LEAK = 2e6
# How far a plain loop's change may lie from the turns'. It is noisy, so only code with background work is held close.
SOLO_GAP = 0.15
BACKGROUND_SOLO_GAP = 0.05
# The same for both sides' levels at once, since a turn starts from the other side's caches.
SOLO_LEVEL_GAP = 0.5
# Page faults are one side's own if it has more in every one of so many layouts. Luck does that once in 126 times.
PAGE_FAULT_LAYOUTS = 5

# Thresholds, as fractions. Each metric's own is in metrics.py.

# A metric that is worse by this much beyond its threshold looks worse, however noisy it is.
BEYOND_NOISE = 0.4
# A first call tells something of its own if it takes this many times as long as a later one.
DISTINCT_FIRST_CALL = 2
# One that is well short of that in the first round is not measured again.
ALIKE_FIRST_CALL = 1.5
# Later calls this short, after a first this long, only look an answer up or find nothing left to do.
EMPTY_CALL_SECONDS = 1e-4
FULL_CALL_SECONDS = 3e-3
# A model's first call is mostly the framework's own start, which is noisy.
MODEL_FIRST_CALL_THRESHOLD = 0.25
# Graphs that differ are autotuned apart, and an unlucky choice of kernels repeats in every round.
AUTOTUNED_THRESHOLD = 0.1

# Counts.

# Counting both sides takes as long as so many calls, on a CPU and on a GPU.
CALLS_TO_COUNT = 5
GPU_CALLS_TO_COUNT = 25
# Where calls are slow, counts that only inform get this part of the budget, and only to explain a change of this size.
INFORMING_COUNTS_SHARE = 0.1
CHANGE_WORTH_COUNTING = 0.05
# A count that differs is confirmed in fresh processes, if that takes no longer than this.
QUICK_COUNT_SECONDS = 20.0
