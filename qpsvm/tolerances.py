"""Every numerical threshold, with its scale and reason."""

import sys

EPS = sys.float_info.epsilon

# The error of a short float64 sum, relative to the sum of its terms' magnitudes.
ROUNDING = 4 * EPS

# The pivot loop

# A row whose remainder is this small beside it may be a combination of the active rows, and gets
# the feature-by-feature test. It leaves room for coefficients of 1e9.
NEARLY_DEPENDENT = 1e-5
# What orthogonalising a dependent row leaves in a feature, relative to that feature's terms.
DEPENDENCE = 2 * ROUNDING
# A coefficient this small beside the largest is noise, and must not block a step.
NEGLIGIBLE_COEFFICIENT = 16 * ROUNDING
# What a long sum may leave of the equality, relative to its terms. No row leaves a bound for it.
IMBALANCE = 16 * ROUNDING

# Block pivoting

# The smallest proximal weight, relative to the mean squared row. It keeps a singular Gram block
# factorable, and slows convergence only along directions that inner products cannot resolve.
MIN_PROXIMAL_WEIGHT = 1e-12

# A pivoted Cholesky factor that goes by panels takes pivots down to this share of the best one.
PANEL_PIVOT = 1e-2

# The relative gap at which the interior-point guess tells bound multipliers from free ones, and the
# one that is enough once they have stopped changing.
INTERIOR_GAP, INTERIOR_CALM_GAP = 1e-8, 1e-4
# At an optimum ‖w‖² is at most Σα. A start this many times past that is from data of another scale.
WILD_START = 1e6

# General QPs

# A negative eigenvalue of a unit-diagonal matrix counts as rounding up to this share of the
# largest. Matrices that were printed or stored in float32 have them.
INDEFINITE = 1e-5
# The difference between Pᵢⱼ and Pⱼᵢ that float32 rounding explains, relative to √(PᵢᵢPⱼⱼ).
ASYMMETRY = 1e-6
# A layer averages this much away, beside P's largest entry, since finite differences cause it.
LAYER_ASYMMETRY = 1e-2
# External solvers measure residuals in their own way, so they aim at this share of the tolerance,
BACKEND_AIM = 1e-2
# but never below this, where they stall.
BACKEND_FLOOR = 1e-13
# Their own test for infeasibility, tight enough that a thin feasible set is not taken for none.
BACKEND_INFEASIBLE = 1e-10
# A bound this many times the scale of x away ruins their starting point, and waits for a retry.
# An iterate this far out is not trusted either.
FAR_BOUND = 1e7
# solve_qp asks a backend for this share of the tolerance, because backends judge whole vectors and
# the checker judges each entry.
CHECKER_AIM = 1e-2
# It asks for this, when the answer is only a start for sparse rounds.
ROUGH_AIM = 1e-6
# A warm start without multipliers expects a row to bind if x is this near it, relative to x.
TIGHT = 1e-7
# In a certificate, a number counts as at least this share of the largest of its kind, so that a
# residual's size does not vanish with it.
SIZE_FLOOR = 1e-4
# A row's norm times the largest x may overstate its size. The rows' values may cut it to this.
MIXED_UNITS = 1e-6
# Terms that cancel count for at most this multiple of the objective's own, so that huge multipliers
# or a huge x cannot excuse a wrong answer.
CANCELLATION = 1e3
# The active-set solver refines until its residuals are this small beside their terms, or stall,
REFINED = 1e-11
# and until they are this share of a tighter tolerance, so that they pass however they are summed.
HEADROOM = 0.1
# Rounds that stall this near, beside the terms, go to the exact finish before a ray is sought.
NEARLY_OPTIMAL = 1e-7
# A value this small beside its terms, or beside the largest of its kind, is all rounding.
STATIONARY = 16 * ROUNDING
# An entry of x that a step cancels down to this share was heading for zero exactly.
VANISHED = 1e-13
# A step this many times the violations that caused it may come of rows in conflict, whose
# dependence the rounding in whitening has hidden.
RUNAWAY = 1e8
# The smallest Cholesky pivot of a unit-diagonal P that whitens it without a proximal term.
DEFINITE_PIVOT = 1e-11
# The ridge on the faces that block steps try, beside their diagonal.
GUESS_RIDGE = 1e-10
# Proximal weights to try in turn, in balanced units. Large ones are slow; small ones lose digits.
PROXIMAL_WEIGHTS = (1e-6, 1e-9, 1e-12)
COLD_PROXIMAL_WEIGHTS = (1e-3, 1e-6, 1e-9, 1e-12)
# In a Farkas vector or a ray, the sum that must be negative beats the rounding in those that must
# vanish by this factor.
RAY_MARGIN = 16.0
# Multipliers are not worth cleaning if what should vanish is this many times their conflict.
FAR_FROM_PROOF = 10.0
# A right-hand side this small, beside 1 or beside its row at a typical x, may stand for 0.
RHS_NOISE = 64 * ROUNDING
# Polishing may overrule another backend's Farkas vector if its margin is thinner than this.
THIN_PROOF = 1e-7
# Shares of a ray's largest entry under which, in turn, entries are tried as noise.
RAY_NOISE = (0.0, 1e-12, 1e-8, 1e-5)
# An entry that a projection cuts to this share was noise.
CANCELLED_ENTRY = 1e-4

# The exact finish

# The relative error in the objective that `optimal` allows.
OBJECTIVE_ACCURACY = 1e-6
# A face is solved exactly once its residuals are this small beside their own terms, which leaves
# six digits of x at a condition number of 1e14,
EXACT_RESIDUAL = 1e-20
# and its steps this small beside the solution, which shows that they are not a drift.
SETTLED_STEP = 1e-12
# The rounding in twofold sums, relative to the largest terms of their kind.
TWOFOLD_NOISE = 1e-28
# The terms of a leftover count as at least this share of the largest of their kind.
NOISE_FLOOR = 1e-8
# x and the multipliers each count as at least this share of the other, in balanced units.
OTHER_BLOCK = 1e-10
# The ridges to try on an equilibrated KKT matrix. The first needs no row exchanges, the third is
# just above rounding, and the last only keeps pivots from being 0.
RIDGES = (1e-8, 1e-11, 1e-14, 1e-32)
# The factor that makes an LU factorisation take its pivots from the rows before P.
ROWS_FIRST = 2.0**-13
# Units from P and from the rows that differ by this factor are both tried.
UNEVEN_UNITS = 1e3
# An equilibrated face that curves less than this along its drift is singular.
FLAT = 1e-14
# Where rounding has broken a tie, rows may stay misplaced by this share of typical terms.
TIE = 1e-12
# A variable's curvature sets its unit down to this share of its slope, or of a typical curvature.
LEAST_CURVATURE = 1e-12
# A row that must stay tight adds this multiple of P's diagonal, in looking for a downward curve.
HELD_WEIGHT = 1e3
# A round's answer needs no finish if its estimated errors are this share of x and the objective.
SURE = 1e-9
# So that an offset buys no slack, the error in x must also be this small beside the step that the
# rows forced. So that a huge weight buys none, that counts in its lightest variable only up to 10.
SURE_OF_STEP, LONGEST_PUSH = 1e-8, 10.0
# A step has settled within the rounding of each entry of x, or of this share of the largest.
SETTLED_FLOOR = 1e-4
# What a proximal term may then leave of the gradient, relative to its terms.
SETTLED_RESIDUAL = 1e-18
# Up to this condition number, a gradient is solved for with no refinement.
PLAIN_CONDITION = 1e7
# An entry of P is all rounding within this share of its largest, if it is also within this share of
# a typical entry of its diagonal, so that one huge weight excuses nothing.
ROUNDING_OF_P, NEGLIGIBLE_IN_P = 16 * ROUNDING, 1e-6

# Sparse rounds

# The ridges to try in turn, beside the diagonal. Small ones converge, and large ones are stable.
SPARSE_RIDGES = (2e-8, 1e-11, 1e-14, 1e-6, 1e-16)
# A variable's curvature is raised to this share of a typical one, but by no more than its inverse.
FAINT_CURVATURE = 1e-3
# A step misplaces a row only by more than this share of its size, which its own error may explain.
STEP_NOISE = 1e-7
# Steps that differ by this share are a drift.
STEADY = 1e-4
# The largest entry sets the size of the others' noise only up to this multiple of a typical one.
WIDEST_SPREAD = 1e3
# The least pivot of a border's factor, beside its diagonal entry.
BORDER_PIVOT = 1e-12

# Maximum margins. Scores are 1 on the margin, so these need no scale.

# The violation that the active-set solver leaves alone. Ties in the data make many of this size.
SCORE_LEEWAY = 1e-11
# A row this close to a score of 1, besides rounding, is on the margin.
ON_MARGIN = 1e-8
# A crude bound on the rounding in all scores is used as it is up to this size.
NEGLIGIBLE_DOUBT = 1e-12
# Beyond this relative rounding a certificate proves too little, and the solve ends undecided.
MAX_CERTIFICATE_ROUNDING = 1e-5
# Taken off the bound on rows that are not scored again, relative to its terms. It is far more than
# their rounding.
RESERVE_DOUBT = 1e-9
# A multiplier this close to a bound, relative to the sum of all, is on it.
NEGLIGIBLE_MULTIPLIER = 4 * ROUNDING
# It is never moved by more than this share of its own cost.
SNAPPED_COST = 1e-6
# An external backend's multiplier this close to a bound, relative to the largest, starts on it.
BACKEND_MULTIPLIER = 1e-5
# In sizing up a warm start, a row counts as off the margin from this score difference.
CLEARLY_OFF_MARGIN = 1e-3
# Σαyx is all rounding up to this multiple of the doubt in it.
VANISHING_SUM = 16.0
# Beyond this γ‖x‖², expanding the square would cost an RBF exponent more than 1e-13.
LARGE_EXPONENT = 500.0
# Up to this, it costs little more than the exponential's own rounding.
PLAIN_EXPONENT = 100.0
# exp(−40) is below rounding beside the diagonal's 1.
VANISHING_EXPONENT = -40.0
# Two weighted means coincide when each feature differs by this share of its weighted terms. Kernel
# values have rounding of their own.
COINCIDENT, KERNEL_COINCIDENT = 4 * ROUNDING, 16 * ROUNDING
# A row this many times as far out as the median is scaled down, lest its rounding drown the others.
FAR_ROW = 1e4
# Such rows are looked for when a certificate's rounding passes this.
COARSE = 1e-9
# They are kept this far outside the street, relative to the terms of their scores.
FAR_CLEARANCE = 16 * ROUNDING
# A kernel witness counts only if its rows' other eigenvalues exceed this share of the largest.
# Otherwise its zero may be the end of a decaying spectrum that float64 cannot follow.
RESOLVED_EIGENVALUE = 1e-10
# Inner products of uncentred rows lose the digits of (offset / spread)². Past this, centre first.
LARGE_OFFSET = 30.0
# Lengths whose squares, and the multipliers that go as their inverse squares, stay in range.
SMALLEST_SPREAD, LARGEST_SPREAD = 1e-130, 1e140
# A polynomial kernel's own features are used while the largest is well inside that range.
SMALLEST_FEATURE, LARGEST_FEATURE = 1e-100, 1e100
# A model scores through its support vectors, not its features, if the two agree this well.
SAME_FUNCTION = 1e-11
# A lazy row may differ between passes by this share of each feature's size, as float32 arithmetic
# does between machines. More means that the array is random, and no certificate can cover it.
REPEATED_VALUE = 1e-4
# The accuracy asked of an external backend when polishing follows, which needs only the support.
BEFORE_POLISH = 1e-4

# An estimator keeps a model that is proved this near, if float64 can prove no more.
TOLERATED_GAP = 1e-3

# Pictures and the enclosing ball

# Rows are taken for the training data if the support scores as it did, to within what a loose
# tolerance leaves.
SAME_SCORE = 1e-2
# A row is outside the ball if its squared distance is too great by this share of the largest
# squared row, which is well above the rounding in that distance.
OUTSIDE_BALL = 1e-12
# A solved problem's residual this far past its terms means that its arrays have been overwritten.
CHANGED = 1e-6
