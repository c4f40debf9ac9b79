"""Every threshold that trades accuracy against cost, with its reason."""

from typing import NamedTuple

from spatialres.estimation.optimum import Change

# The stopping rule. A tolerance is a change of a coefficient, in standard errors, and a relative
# change of a standard error.

# A fit that may be farther than this from the exact one has a note. It is also the tolerance under
# a link, where an enlargement costs ten times as much and tends to leave less error than assumed.
PROMISED = Change(0.25, 0.05)
TOLERANCE = Change(0.25, 0.03)  # Within the promise, since the remaining error is only estimated.
STRICT_TOLERANCE = Change(0.1, 0.012)  # Where more accuracy takes only a few seconds.
STRICT_ROWS = 30_000  # That holds for a Gaussian response up to the cost of this many rows.
# The share of an enlargement's change that is taken to remain as error. Each size has about this
# share of the error of the one before, except that the smallest is too erratic to extrapolate from.
REMAINING_SHARE = 0.4
# Estimating the covariance adds to a coefficient's variance. Up to this share, the smallest sets
# may measure that: were all of it spurious, a standard error would be only 2.5% off.
SLIGHT_WIDENING = 0.05
NEGLIGIBLE_LLF = 0.5  # In a ranking, an error that changes AIC by less than 1 is negligible.

# Budgets: the most that one evaluation of a likelihood may cost if it is to be used for a job. They
# count floating-point operations, of which a core does about 3e10 a second.

DENSE_PROFILE = 1e7  # Short steps and a range scan at each take thousands of evaluations.
GLOBAL_SEARCH = 4e7  # Hundreds of evaluations. A costlier likelihood is first searched on samples.
PROFILE = 1e8  # As many for each parameter, but they are only made on request.
CLOSE_ITERATION = 1e8  # Under a link, iterating and searching to the last printed digit.
MANY_FITS = 4e8  # Dozens of candidate models, or a range scan of the exact likelihood.
FEW_FITS = 1e9  # Cross-validating several models, or following a flat ridge to its very top.
DERIVATIVES = 2e9  # Dozens of evaluations: a curvature, or a scan or profile under a link.
PROFILE_CHECK = 5e9  # A few for each limit of an interval.
UNASKED_PROFILES = 7e9  # Over the square of the parameters. A report's then take a few seconds.
EXACT_UNDER_LINK = 2e10  # The default for a glm, whose exact likelihood is iterated; 1,700 sites.
EXACT_AS_LAST_RESORT = 1.5e11  # A few of five seconds each; 7,500 sites.
ENLARGEMENT = 1.6e12  # A few of a minute each.
CORRECTED_PAIRS = 50_000**2 / 2  # A correction that has to visit each pair takes a second at this.

GROWTH = 4  # The cost of each size of conditioning set over that of the one before, as measured.
LEAST_SAVING = 2  # A stage of a search pays for itself if it is this much cheaper than the next.
LEAST_SAVING_NEAR = 8  # A sample's own maximum is farther off than that of a similar model.
STAND_IN_SHARE = 0.8  # An approximation that costs more of the likelihood's own cost saves nothing.

# Samples on which a search starts.
ROWS_PER_COLUMN = 20  # The fewest, so that a sample dwarfs the coefficients.
CLUSTER_SAMPLES = (40_000, 2500)  # The rows in each of two samples of clusters, such as subjects.
FEWEST_CLUSTERS = 100  # Fewer would say too little of the variance among them.
CLUSTER_SHARE = 1 / 3  # A sample with more of the clusters saves too little.
FEW_CROSSED = 200  # With more crossed effects, a sample would see each of them too seldom.

# Precisions: how near a search comes to its maximum, in log-likelihood. A shortfall of d leaves the
# covariance parameters √(2d) standard errors from it.

COARSE = 0.05  # For screening, for starts, and for the very sharp peak of a compact family.
NOISY = 0.01  # Where the gradient is approximate, so that further steps would follow its error.
ROUGH = 2e-3  # Below the error of any approximate likelihood.
STRICT = 1e-3  # Under the strict tolerance, which a shortfall of `ROUGH` can use up by itself.
ITERATED = 3e-4  # For an exact likelihood under a link or a penalty, whose steps are costly.
FINE = 5e-5  # For an exact likelihood.
FINEST_UNDER_LINK = 1e-5  # Cheap exact likelihoods reproduce other programs' printed digits.
FINEST = 1e-6
FINEST_SWEEPS = 1e-8  # So that differences of a cheap likelihood under a link are smooth.
ROUNDING = 1e-11  # Balanced designs with random effects have exact F tests to reproduce.


class ProfileEffort(NamedTuple):
    """How closely a profile is traced. Its height is the root of the drop in log-likelihood."""

    farthest_drop: float  # Beyond this drop no other maximum is looked for.
    first_step: float  # In strides of the parameter, times the root of the number of rows.
    climb: float  # The rise in height at which each step aims.
    growth: float  # The most by which one step may be longer than the last.
    precision: float  # Of the maximum over the other parameters.
    miss: float  # A limit whose height is this near the threshold's is accepted,
    bracket: float  # and so is one that is known to this share of a step.


FULL_PROFILE = ProfileEffort(12, 2, 0.35, 2, 1e-4, 0, 1e-4)  # Limits to the printed digits.
# With many rows a profile is nearly a parabola, so a few steps give limits to 1% of their distance.
SPARING_PROFILE = ProfileEffort(3, 10, 0.7, 10, ROUGH, 0.01, 0.02)
FULL_PROFILE_PARAMETERS = 6  # With more, each point of a profile is itself a long search.
