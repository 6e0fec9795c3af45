"""Loading and converting on torch.distributed. Importing this imports torch."""

from anyweights.distributed._converting import convert, merge
from anyweights.distributed._loading import LoadReport, MismatchError, load_into

__all__ = ["LoadReport", "MismatchError", "convert", "load_into", "merge"]
