"""The constants that set this engine's policy, in the order in which a run meets them."""

# Sweeps are multiplied by this. After a failed check everything starts again, SLOWING times slower.
PATIENCE = {"quick": 0.5, "normal": 1.0, "thorough": 3.0}
SLOWING, ATTEMPTS = 3, 3

# The pilot. With many atoms a particle, fewer particles teach as much: it holds about PILOT_ATOMS.
PARTICLES, FEWEST_PARTICLES, PILOT_ATOMS = 256, 48, 1500
# Its population is at most that of this many runs.
PILOT_RUNS = 16
# The share of the effective sample size that a rung keeps; less where only a rough path is needed.
SAMPLE_SIZE_KEPT, ROUGH_SAMPLE_SIZE_KEPT = 0.8, 0.4
MOST_RUNGS = 3000
# A likelihood that allows too few of this many draws from the prior is an error.
MOST_PRIOR_DRAWS = 1_000_000

# The reference is fitted to this many posterior rows, or this many for each of their dimensions.
FIT_ROWS, FIT_ROWS_PER_DIMENSION, MOST_FIT_ROWS = 6000, 100, 20_000
# Below the first overlap a reference is useless; above the second, no other kind is tried.
LEAST_OVERLAP, AMPLE_OVERLAP = 0.002, 0.35
TRIAL_DRAWS = 1000
# Draws from the reference are independent, so each is worth about this many rows of a chain.
DRAW_WORTH = 4.0

# Cooling: sweeps on the way down, back at beta = 1, and then recorded if a mode was found.
COOLING_SWEEPS, RETURNING_SWEEPS, MODE_SWEEPS = 20, 8, 60
COOLING_SAMPLE_SIZE_KEPT, COLDEST = 0.5, 300.0
# A mode with less than this share of the evidence is left out.
NEGLIGIBLE_MODE = 1e-4

# The runs. Past MANY_ATOMS a particle, the work goes into longer runs and not more of them.
RUNS, MOST_RUNS_AT_ONCE = 32, 128
MANY_ATOMS, FEWEST_RUNS, FEWEST_RUN_PARTICLES = 12, 16, 6
# Sweeps at each rung; bridged runs take one or two, for about CLIMB_SWEEPS in all.
UNBRIDGED_SWEEPS, CLIMB_SWEEPS = 3, 100
# A run resamples when its effective size falls below this share of its particles.
RESAMPLE_BELOW = 0.6
# Draws from the reference after each sweep. One costs a single call, and can go anywhere.
INDEPENDENCE_STEPS = 4
# Fewer sweeps of the posterior than this show neither a spread nor a drift.
FEWEST_RECORDED = 16
# The probability of each count is measured to this share of `tol`.
COUNT_TOLERANCE = 1 / 3
# An error from 32 runs is itself uncertain, so plan for more work than it asks for.
MARGIN = 1.4

# The checks. Differences beyond this many standard errors are not chance.
SIGNIFICANT = 4.0
FEWEST_EFFECTIVE_RUNS = 8.0
# Runs agree when their means vary by less than this share of the posterior's variance.
AGREEMENT = 0.1
# A drift below this many posterior standard deviations over a run is harmless.
HARMLESS_DRIFT = 0.05
# Past this scatter of the runs' log Z, their mean hangs on runs too rare to have been seen.
WIDEST_SCATTER = 2.0
# Heating cannot find prior mass that the first rung removes, which is at most about this.
REVERSE_SLACK = 0.3
# By Markov's inequality, an unbiased Z is this many nats too high less than once in 1,000 times.
LUCKIEST = 7.0
