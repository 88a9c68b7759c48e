"""The scikit-learn estimators. They need the `sklearn` extra."""

from qpsvm.extras import require_extra

require_extra("sklearn", "sklearn")

from qpsvm.estimator.classifier import MaxMarginClassifier  # noqa: E402
from qpsvm.estimator.search import MaxMarginClassifierCV  # noqa: E402

__all__ = ["MaxMarginClassifier", "MaxMarginClassifierCV"]
