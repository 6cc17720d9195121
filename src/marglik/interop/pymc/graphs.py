"""Turn PyTensor graphs of a PyMC model into functions of a batch of named values."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Mode, SharedVariable
from pytensor.graph import clone_replace, graph_inputs, rewrite_graph, vectorize_graph
from pytensor.tensor.random.type import RandomType

from marglik.arrays import Floats, Values

# NumPy operations on whole batches, for graphs too light to repay a compiler.
UNCOMPILED = Mode(linker="py", optimizer="fast_compile")
# The last turns an invalid argument into -inf, as PyMC's samplers see it, instead of an exception.
REWRITES = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")
# A PyTensor function keeps its inputs in itself while it runs, so threads must take turns.
_LOCK = threading.Lock()


class BatchFunction:
    """Evaluates `outputs`, graphs in the named `variables`, with a leading batch axis."""

    def __init__(
        self, outputs: Sequence[Any], variables: Mapping[str, Any], mode: Any = UNCOMPILED
    ) -> None:
        outputs = _with_data_frozen([pt.as_tensor(each) for each in outputs])
        roots = set(graph_inputs(outputs))
        used = {name: each for name, each in variables.items() if each in roots}
        self.names = tuple(used)
        batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in used.values()}
        self.dtypes, self.ranks = [v.dtype for v in batched], [each.ndim for each in outputs]
        rewritten = rewrite_graph(outputs, include=REWRITES, clone=False)
        self.inputs, self.outputs = list(batched.values()), vectorize_graph(rewritten, batched)
        self.varies = [x.ndim > rank for x, rank in zip(self.outputs, self.ranks, strict=True)]
        self.mode, self._pull_backs = mode, dict[tuple[int, bool], Any]()
        self.function = pytensor.function(self.inputs, self.outputs, mode, on_unused_input="ignore")

    def __call__(self, values: Values, n: int) -> list[np.ndarray]:
        with _LOCK, np.errstate(all="ignore"):
            outputs = self.function(*self._arguments(values))
        return [
            np.broadcast_to(each, (n, *each.shape[each.ndim - rank :]))
            for each, rank in zip(outputs, self.ranks, strict=True)
        ]

    @cached_property
    def is_differentiable(self) -> bool:
        if not all(dtype.startswith("float") for dtype in self.dtypes):
            return False
        try:
            for index in range(len(self.outputs)):
                self._slopes(index)
        except Exception:  # A user's black-box operation may fail in any way.
            return False
        return True

    def pull_back(self, index: int, values: Values, slope: Floats) -> Values:
        """The slope along each variable, given that along one output."""
        # A small model's gradient is only checked, a point at a time, so it is not worth compiling.
        key = index, len(slope) == 1
        with _LOCK, np.errstate(all="ignore"):
            if key not in self._pull_backs:
                given, slopes = self._slopes(index)
                mode = UNCOMPILED if key[1] else self.mode
                self._pull_backs[key] = pytensor.function(
                    [given, *self.inputs], slopes, mode, on_unused_input="ignore"
                )
            found = self._pull_backs[key](slope, *self._arguments(values))
        return dict(zip(self.names, found, strict=True))

    def _slopes(self, index: int) -> tuple[Any, list[Any]]:
        given = pt.tensor(dtype="float64", shape=(None,) * (self.ranks[index] + 1))
        output = self.outputs[index]
        if not self.varies[index]:
            return given, [pt.zeros_like(each) for each in self.inputs]
        total = (pt.specify_shape(given, output.type.shape) * output).sum()
        return given, pt.grad(total, self.inputs, disconnected_inputs="ignore")

    def _arguments(self, values: Values) -> list[np.ndarray]:
        return [np.asarray(values[k], t) for k, t in zip(self.names, self.dtypes, strict=True)]


def is_random(graphs: Iterable[Any]) -> bool:
    """Whether the graphs draw random numbers, as they do until variables are given values."""
    return any(isinstance(each.type, RandomType) for each in graph_inputs(list(graphs)))


def evaluated(graph: Any) -> np.ndarray:
    """The value of a graph with no inputs."""
    return BatchFunction([graph], {})({}, 1)[0][0].copy()


def drawn(graphs: Sequence[Any], variables: Mapping[str, Any], values: Values, n: int) -> list[Any]:
    """PyMC's own draws, one for each row of `values`. They are NaN where its sampler fails."""
    rows = []
    # The flag reaches the graphs inside PyMC's distributions, which are compiled on first use.
    with pytensor.config.change_flags(mode="FAST_COMPILE"), np.errstate(all="ignore"):
        draw = pm.compile(
            list(variables.values()), list(graphs), 0, UNCOMPILED, on_unused_input="ignore"
        )
        for row in range(n):
            try:
                rows.append(
                    draw(*(np.asarray(values[k][row], v.dtype) for k, v in variables.items()))
                )
            except (ValueError, pm.exceptions.TruncationError):
                rows.append([np.nan] * len(graphs))
    return [np.stack(np.broadcast_arrays(*each)) for each in zip(*rows, strict=True)]


def _with_data_frozen(outputs: list[Any]) -> list[Any]:
    """A copy in which pm.Data is constant, so that a later set_data cannot change half a model."""
    constants = {
        each: pt.constant(each.get_value())
        for each in graph_inputs(outputs)
        if isinstance(each, SharedVariable) and isinstance(each.type, pt.TensorType)
    }
    return clone_replace(outputs, constants)
