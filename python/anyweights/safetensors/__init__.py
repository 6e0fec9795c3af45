"""The API of the `safetensors` package, on anyweights.

Change the import, or call `install()` and change nothing.
"""

from anyweights.safetensors._bytes import TensorSpec, deserialize, serialize, serialize_file
from anyweights.safetensors._errors import SafetensorError
from anyweights.safetensors._handle import _safe_open_handle, safe_open
from anyweights.safetensors._install import install

__version__ = "0.8.0"
"""The release whose API this is."""

__all__ = [
    "SafetensorError",
    "TensorSpec",
    "__version__",
    "_safe_open_handle",
    "deserialize",
    "install",
    "safe_open",
    "serialize",
    "serialize_file",
]
