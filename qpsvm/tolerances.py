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

# Block pivoting

# The smallest proximal weight, relative to the mean squared row. It keeps a singular Gram block
# factorable, and slows convergence only along directions that inner products cannot resolve.
MIN_PROXIMAL_WEIGHT = 1e-12

# The relative gap at which the interior-point guess tells bound multipliers from free ones.
INTERIOR_GAP = 1e-8

# General QPs

# A negative eigenvalue of a unit-diagonal matrix counts as rounding up to this share of the
# largest. Matrices that were printed or stored in float32 have them.
INDEFINITE = 1e-5
# The difference between Pᵢⱼ and Pⱼᵢ that float32 rounding explains, relative to √(PᵢᵢPⱼⱼ).
ASYMMETRY = 1e-6
# External solvers measure residuals in their own way, so they aim at this share of the tolerance,
BACKEND_AIM = 1e-2
# but never below this, where they stall.
BACKEND_FLOOR = 1e-13
# Their own test for infeasibility, tight enough that a thin feasible set is not taken for none.
BACKEND_INFEASIBLE = 1e-10
