"""The Python API. Only the names here are public; docs/python.md shows their use."""

from linesim.archive.database import Archive
from linesim.classification.model import Model, Prediction
from linesim.config.loading import load_settings
from linesim.datasets.examples import Example
from linesim.datasets.image_samples import Pictures, sample_of
from linesim.datasets.loading import Reading, open_examples
from linesim.descriptors.describer import Describer
from linesim.domain.records import Sample
from linesim.errors import InputError
from linesim.images.files import read_image
from linesim.inference.offline import Detection
from linesim.search.nearest import ArchiveSearch, ExampleSearch, Match
from linesim.training.fitting import train

__all__ = [
    "Archive",
    "ArchiveSearch",
    "Describer",
    "Detection",
    "Example",
    "ExampleSearch",
    "InputError",
    "Match",
    "Model",
    "Pictures",
    "Prediction",
    "Reading",
    "Sample",
    "load_settings",
    "open_examples",
    "read_image",
    "sample_of",
    "train",
]
