"""Pictures of models. They need the `plot` extra."""

from qpsvm.plot.paths import path
from qpsvm.plot.streets import street

__all__ = ["path", "street"]
