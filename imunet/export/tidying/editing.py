"""What the rules read of a graph, and how they change it."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

Shape = tuple[Any, ...]  # whole numbers, and a name for each size that may change
Rule = Callable[["Editor", ir.Node], "ir.Value | Sequence[ir.Value | None] | None"]


def shape_of(value: Any) -> Shape | None:
    if value is None or value.shape is None:
        return None
    return tuple(
        size if isinstance(size, int) else size.value or f"?{id(value)}.{i}" for i, size in enumerate(value.shape)
    )


def is_fixed(shape: Shape) -> bool:
    return all(isinstance(size, int) for size in shape)


def constant(value: Any) -> Any:
    """Its array, or `None` if it is computed."""
    return None if value is None or value.const_value is None else value.const_value.numpy()


def made_by(value: Any, *operators: str) -> Any:
    """The node that gives `value`, if it is one of `operators`."""
    node = value.producer()
    return node if node is not None and node.op_type in operators and not node.domain else None


def is_private(value: Any) -> bool:
    """Whether one node alone reads it."""
    return len(value.consumers()) == 1


def setting(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


class Editor:
    """A rule returns what stands in for a node's outputs, or `None`. Nodes that it makes go before that node."""

    def __init__(self, graph: ir.Graph) -> None:
        self.graph, self._names = graph, (f"tidy{number}" for number in count())

    def apply(self, rules: Sequence[Rule], node: ir.Node) -> bool:
        if node.graph is None or node.domain or not any(output.uses() for output in node.outputs):
            return False
        self._at = node
        for rule in rules:
            if (found := rule(self, node)) is None:
                continue
            for old, new in zip(node.outputs, [found] if isinstance(found, ir.Value) else found, strict=True):
                if new is not None:
                    new.shape, new.type = old.shape if new.shape is None else new.shape, new.type or old.type
                    old.replace_all_uses_with(new)
            self._drop(node)
            return True
        return False

    def _drop(self, node: ir.Node | None) -> None:
        """At once, so that `is_private` stays true to what is needed."""
        if node is not None and node.graph is self.graph and not any(output.uses() for output in node.outputs):
            sources = [value.producer() for value in node.inputs if value is not None]
            self.graph.remove(node, safe=True)
            for source in sources:
                self._drop(source)

    def constant(self, array: Any) -> ir.Value:
        tensor = ir.tensor(np.array(array, order="C"))
        value = ir.Value(
            name=next(self._names),
            shape=ir.Shape(np.shape(array)),
            type=ir.TensorType(tensor.dtype),
            const_value=tensor,
        )
        self.graph.register_initializer(value)
        return value

    def several(self, operator: str, *inputs: Any, outputs: int, **settings: Any) -> Sequence[ir.Value]:
        """Any of `inputs` that is not a value becomes a constant."""
        values = [each if isinstance(each, ir.Value | None) else self.constant(each) for each in inputs]
        node = ir.node(operator, values, settings, num_outputs=outputs)
        for output in node.outputs:
            output.name = next(self._names)
        self.graph.insert_before(self._at, node)
        return node.outputs

    def node(
        self, operator: str, *inputs: Any, shape: Shape | None = None, like: Any = None, **settings: Any
    ) -> ir.Value:
        """`like` gives the result's type, if that is not the first input's. The last value of a rule needs neither."""
        (output,) = self.several(operator, *inputs, outputs=1, **settings)
        if shape is not None:
            output.shape, output.type = ir.Shape(shape), (inputs[0] if like is None else like).type
        return output

    def reshape(self, value: ir.Value, shape: Shape) -> ir.Value:
        """`shape` must pass `can_name`."""
        sizes = np.array([size if isinstance(size, int) else -1 for size in shape], np.int64)
        return self.node("Reshape", value, sizes, shape=shape)


def can_name(shape: Shape | None) -> bool:
    """Whether a constant can stand for it in a `Reshape`."""
    return shape is not None and 0 not in shape and sum(not isinstance(size, int) for size in shape) <= 1
