"""Every classifier by name. To add one, write a frozen dataclass of arrays and list it here."""

from typing import ClassVar, Protocol, Self

from linesim.classification.examples import Examples
from linesim.classification.lda_mlp import LdaMlp
from linesim.classification.neighbors import FiveNearestNeighbors, NearestNeighbor
from linesim.classification.ridge import KernelClassifier
from linesim.domain.records import Floats


class Classifier(Protocol):
    FILE_KEYS: ClassVar[dict[str, str]]
    """Maps the keys in the model file to field names; see `storage`."""

    @classmethod
    def fit(cls, examples: Examples) -> Self:
        """Train deterministically on `examples`, in which a class may have only one vector."""

    def compute_scores(self, vectors: Floats) -> Floats:
        """Return vectors × classes. The argmax is the class; its margin sets the confidence."""


CLASSIFIERS: dict[str, type[Classifier]] = {
    "kernel": KernelClassifier,
    "knn": FiveNearestNeighbors,
    "knn-1": NearestNeighbor,
    "lda-mlp": LdaMlp,
}
DEFAULT_CLASSIFIER = "kernel"
