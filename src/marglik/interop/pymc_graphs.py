"""Turn PyTensor graphs of a PyMC model into functions of a batch of named values."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode, SharedVariable
from pytensor.graph import clone_replace, graph_inputs, rewrite_graph, vectorize_graph

from marglik.arrays import Values

# NumPy operations on whole batches, for graphs too light to repay a compiler.
UNCOMPILED = Mode(linker="py", optimizer="fast_compile")
# The last turns an invalid argument into -inf, as PyMC's samplers see it, instead of an exception.
REWRITES = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")
_LOCK = threading.Lock()


class BatchFunction:
    """Evaluates `outputs`, graphs in the named `variables`, with a leading batch axis."""

    def __init__(self, outputs: Sequence[Any], variables: Mapping[str, Any], mode: Any) -> None:
        outputs = _with_data_frozen([pt.as_tensor(each) for each in outputs])
        roots = set(graph_inputs(outputs))
        used = {name: each for name, each in variables.items() if each in roots}
        self.names = tuple(used)
        batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in used.values()}
        self.dtypes, self.ranks = [v.dtype for v in batched], [each.ndim for each in outputs]
        outputs = vectorize_graph(rewrite_graph(outputs, include=REWRITES, clone=False), batched)
        self.function = pytensor.function(
            list(batched.values()), outputs, mode=mode, on_unused_input="ignore"
        )

    def __call__(self, values: Values, n: int) -> list[np.ndarray]:
        # A PyTensor function keeps its inputs in itself while it runs, so threads must take turns.
        with _LOCK:
            outputs = self.function(
                *(
                    np.asarray(values[k], dtype=t)
                    for k, t in zip(self.names, self.dtypes, strict=True)
                )
            )
        return [
            np.broadcast_to(each, (n, *each.shape[each.ndim - rank :]))
            for each, rank in zip(outputs, self.ranks, strict=True)
        ]


def _with_data_frozen(outputs: list[Any]) -> list[Any]:
    """A copy in which pm.Data is constant, so that a later set_data cannot change half a model."""
    constants = {
        each: pt.constant(each.get_value())
        for each in graph_inputs(outputs)
        if isinstance(each, SharedVariable) and isinstance(each.type, pt.TensorType)
    }
    return clone_replace(outputs, constants)
