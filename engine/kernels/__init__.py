"""Memory-saving kernels for training. They depend on torch alone.

Each subpackage imports only from those after it: `patching` installs the kernels in a model, `ops` does the arithmetic,
`introspection` reads the structure of torch modules, and `common` has what they all share.
"""

from .ops.loss import cross_entropy, linear_cross_entropy
from .patching.mlp import tile_mlp
from .patching.models import patch, unpatch

__all__ = ["cross_entropy", "linear_cross_entropy", "patch", "tile_mlp", "unpatch"]
