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
