"""What a fitted model holds, which is also what its file holds."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from qpsvm.arrays import Array, Floats, Indices
from qpsvm.svm.data.inputs import FeatureNames
from qpsvm.svm.losses.survey import Judged
from qpsvm.svm.proof.checker import Certificate, Separator

# What a model keeps of its problem: the classes, the features' names, the shape and C.
Facts = tuple[Array, FeatureNames, tuple[int, int], float | None]
HINGE, SQUARED_HINGE = LOSSES = "hinge", "squared_hinge"


class Info(NamedTuple):
    """Who did what. Times are in seconds, and leave out the passes over the data.

    Attributes
    ----------
    backend, backend_status : str
        The solver, and its own last word on a working set.
    iterations : int
        The backend's iterations over all working sets.
    polish_pivots : int
        The active-set steps that followed an external backend's.
    compile_time, solve_time, polish_time : float
    route : str
        The way that the solve went. It is empty for a saved model that does not say.
    """

    backend: str
    backend_status: str
    iterations: int
    polish_pivots: int
    compile_time: float
    solve_time: float
    polish_time: float
    route: str


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """The fields of a `Model`.

    Attributes
    ----------
    separator : Hyperplane or Expansion
        The decision function.
    classes : (2,) array
        The sorted labels. The second is the positive class.
    feature_names : tuple of str, or None
        The columns of the frame that it was fitted on.
    shape : (int, int)
        The shape of the training data.
    C : float or None
    support, support_alpha : (k,) arrays
        The sorted rows with a positive multiplier, and those multipliers.
    on_margin : int array
        The sorted rows on an edge of the street. For a Dask X with very many such rows, it is a
        lazy Dask array.
    inside, inside_slack : arrays
        The sorted rows with positive hinge slack, and that slack.
    objective : float
    certificate : Certificate
    info : Info
    loss : "hinge" or "squared_hinge"
    first_feature : 0, 1 or None
        The first index of the LIBSVM file that the command line fitted it on.
    """

    separator: Separator
    classes: Array
    feature_names: FeatureNames
    shape: tuple[int, int]
    C: float | None
    support: Indices
    support_alpha: Floats
    on_margin: Indices
    inside: Indices
    inside_slack: Floats
    objective: float
    certificate: Certificate
    info: Info
    loss: str = HINGE
    first_feature: int | None = None

    @classmethod
    def of(cls, judged: Judged, facts: Facts, info: Info) -> Self:
        """The model of a judged answer, from any route."""
        # A frozen dataclass's constructor would add a quarter to the time of a tiny solve.
        model = object.__new__(cls)
        own = model.__dict__
        own["classes"], own["feature_names"], own["shape"], own["C"] = facts
        guess, own["certificate"], own["objective"], own["on_margin"], inside, slack = judged
        own["separator"], own["support"], own["support_alpha"], _ = guess
        own["inside"], own["inside_slack"], own["info"] = inside, slack, info
        return model
