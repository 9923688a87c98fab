"""Names for the array types that this package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

Sparse: TypeAlias = Any
"""A SciPy CSR array. SciPy ships no types."""


def as_stored(values: Floats) -> Floats:
    """Rounds to the half precision of a model folder, so that saving changes no answer."""
    return np.ascontiguousarray(values.astype(np.float16), dtype=np.float32)
