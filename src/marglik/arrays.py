"""Array types shared by every layer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Singles = NDArray[np.float32]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Parameter name -> array with one leading batch axis (AtomValues for a family of atoms).
Values = dict[str, Any]

Seed = int | np.random.SeedSequence | np.random.BitGenerator | np.random.Generator | None
