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

# The search begins once the pilot has made this many sweeps of the posterior.
SWEEPS_BEFORE_SEARCH = 4
# Atoms that this share of the particles do without are taken for clutter, and left out.
SPARE_SHARE = 0.1
# A first atom is sought at so many more values of any latent whose sd is still above LOOSE.
ALTERNATIVES, LOOSE = 5, 0.7
# A scan also climbs from this many peaks of the last one, and from so many guessed atoms.
MOST_HINTS, MOST_GUESSED_ATOMS = 32, 256
# The first round of a scan, times the patience. A light scan needs only a glance to begin with.
FIRST_DRAWS, FIRST_LIGHT_DRAWS = 8192, 1024
# A round is at most this many times all before it. Each slab gives a climb for so many draws.
GROWTH, MOST_DRAWS_AT_ONCE, DRAWS_PER_CLIMB = 3, 2**18, 600
# A scan ends when the leading peaks' basins expect this many draws each: see search/scan.py.
LEADING_PEAKS, HITS = 12, 5
# A peak that no draw has led to sets the resolution only if that takes fewer draws than this.
MOST_DRAWS_FOR_A_HINT = 2**20
# A peak is a rival to an atom, as its alias would be, at this share of its height.
RIVAL = 0.25
MOST_PAIR_DRAWS = 2**18
# No proposal leads to a pair, so one is worth a mode of its own down to these log odds.
LEAST_PAIR_ODDS = -5.0
# Past these, more atoms are not born at once, nor are more taken out one by one.
MOST_JOINT_DIMENSIONS, MOST_REPLACED = 12, 64
# Nats of log L by which a state must be better, to count as another and not as noise.
MATERIAL = 2.0
# Ordinary births soon find a peak that fills more of the prior than this.
NARROW = 0.003
# Births are proposed on at most so many peaks of a scan, each with at least this share of them.
MOST_PEAKS, NEGLIGIBLE_PEAK = 3000, 1e-5
# Sweeps in which the rest of a state settles around a new atom, or a guess.
SETTLING_SWEEPS = 16
# The best few guesses are settled, and the best few other modes are offered to the reference.
MOST_GUESSES_SETTLED, MOST_MODES = 4, 2
# A scan that will outgrow the budget pauses once it has drawn this many times the pilot's calls,
# so that the user gets a measurement, though an untrusted one.
RESERVE = 6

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
# A bridge with this overlap reaches a tolerance this loose with the fewest runs.
GOOD_OVERLAP, LOOSE_TOL = 0.05, 0.2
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
