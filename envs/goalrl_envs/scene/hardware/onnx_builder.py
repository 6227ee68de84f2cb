"""This module writes ONNX graphs with the operators of NumPy. All numbers are float64."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class GraphBuilder:
    """This collects the nodes, the constants and the inputs of a graph."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self._numbers = count()

    def input(self, name: str, shape: Sequence[int], kind: int = TensorProto.FLOAT) -> "Value":
        """Add an input. One of float32 is converted to float64."""
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        value = Value(self, name)
        return value.cast(TensorProto.DOUBLE) if kind == TensorProto.FLOAT else value

    def constant(self, values: Any, dtype: Any = np.float64) -> "Value":
        """Add a constant."""
        name = f"constant/{next(self._numbers)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return Value(self, name)

    def op(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> "Value":
        """Add a node. Any input that is no `Value` becomes a constant."""
        names = [(at if isinstance(at, Value) else self.constant(at)).name for at in inputs]
        name = name or f"{kind}/{next(self._numbers)}"
        self.nodes.append(helper.make_node(kind, names, [name], **attributes))
        return Value(self, name)

    def join(self, *parts: Any) -> "Value":
        """Return all numbers of the parts as one vector."""
        flat = (part.reshape(-1) if isinstance(part, Value) else np.ravel(part) for part in parts)
        return self.op("Concat", *flat, axis=0)


def _operator(kind: str, *, reflected: bool = False) -> Any:
    """Return the method for an arithmetic operator."""

    def method(self: "Value", other: Any) -> "Value":
        return self.graph.op(kind, *((other, self) if reflected else (self, other)))

    return method


class Value:
    """This is a tensor in a graph. Indexing it takes entries along its first axis."""

    # NumPy then leaves `array + value` to this class.
    __array_ufunc__ = None
    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    minimum, maximum = _operator("Min"), _operator("Max")

    def __init__(self, graph: GraphBuilder, name: str) -> None:
        self.graph, self.name = graph, name

    def __getitem__(self, indices: Any) -> "Value":
        is_value = isinstance(indices, Value)
        return self.apply("Gather", indices if is_value else self.graph.constant(indices, np.int64))

    def apply(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Return the result of an ONNX operator on this value."""
        return self.graph.op(kind, self, *others, **attributes)

    def cast(self, kind: int) -> "Value":
        """Return the value as another type."""
        return self.apply("Cast", to=kind)

    def reshape(self, *shape: int) -> "Value":
        """Return the value in another shape."""
        return self.apply("Reshape", self.graph.constant(shape, np.int64))

    def transposed(self) -> "Value":
        """Return the value with its axes reversed."""
        return self.apply("Transpose")

    def clip(self, low: Any, high: Any) -> "Value":
        """Return the value within bounds, which may be arrays."""
        clipped: Value = self.maximum(low).minimum(high)
        return clipped

    def exceeds(self, other: Any) -> "Value":
        """Return 1 where the value is greater than another, and 0 elsewhere."""
        return self.apply("Greater", other).cast(TensorProto.DOUBLE)

    def largest(self) -> "Value":
        """Return the largest magnitude of any entry."""
        return self.apply("Abs").apply("ReduceMax", keepdims=0)

    def norm(self) -> "Value":
        """Return the Euclidean length."""
        return self.apply("ReduceSumSquare", keepdims=0).apply("Sqrt")

    def function(self, kind: str) -> "Value":
        """Return a function such as "Cos" of the value, which onnxruntime has only for float32."""
        return self.cast(TensorProto.FLOAT).apply(kind).cast(TensorProto.DOUBLE)
