"""The clean-up of exported graphs changes no result, on random graphs that ONNX Runtime runs before and after."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from imunet.export.runner import open_session
from imunet.export.tidying import simplify

STEPS = 7  # a prime that no fixed size holds, so that the size that changes can be told in any shape


class RandomGraph:
    """Keeps each value's shape at `STEPS` steps."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants, self.shapes = np.random.default_rng(seed), [], [], {"x": (1, 6, STEPS)}

    def add(self, operator, inputs, *shapes, **settings):
        def named(value):
            if isinstance(value, str):
                return value
            self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
            return self.constants[-1].name

        names = [f"v{len(self.shapes) + index}" for index in range(len(shapes))]
        self.nodes.append(onnx.helper.make_node(operator, [*map(named, inputs)], names, **settings))
        self.shapes |= zip(names, map(tuple, shapes), strict=True)
        return names[-1]

    def rearrange(self, x):
        rng, shape = self.rng, self.shapes[x]
        axis, choice = int(rng.integers(len(shape))), rng.integers(4)
        if choice == 0:
            order = rng.permutation(len(shape)).tolist()
            return self.add("Transpose", [x], [shape[i] for i in order], perm=order)
        if choice == 1 and len(shape) < 5:
            return self.add("Unsqueeze", [x, [axis]], (*shape[:axis], 1, *shape[axis:]))
        first = math.gcd(shape[axis], 2) if choice == 2 else 1
        sizes = [*shape[:axis], first, shape[axis] // first, *shape[axis + 1 :]][:5]
        sizes = sizes if choice == 2 and len(shape) < 5 else [*shape[:axis], math.prod(shape[axis:])]
        return self.add("Reshape", [x, [-1 if size % STEPS == 0 else size for size in sizes]], sizes)

    def grow(self, x):
        rng, shape = self.rng, self.shapes[x]
        axis, choice = int(rng.integers(len(shape))), rng.integers(12)
        size, resized = shape[axis], lambda *sizes: (*shape[:axis], *sizes, *shape[axis + 1 :])
        if choice == 0 and len(shape) > 1:
            return self.add("Gather", [x, rng.choice([0, -1])], resized(), axis=axis)
        if choice == 1:
            return self.add("ReduceSum", [self.add("Mul", [x, x], shape), [axis]], resized(1))
        if choice == 2 and size % STEPS and size > 3:
            return self.add("Split", [x, [1, 1, size - 3, 1]], *map(resized, (1, 1, size - 3, 1)), axis=axis)
        if choice == 3 and len(shape) > 1 and shape[-1] % STEPS:
            return self.add("MatMul", [x, rng.random((shape[-1], 3), np.float32) / shape[-1]], (*shape[:-1], 3))
        if choice == 4:  # two that are rearranged alike, and joined
            other, state = self.add("Tanh", [x], shape), rng.bit_generator.state
            first, rng.bit_generator.state = self.rearrange(x), state
            second, shape = self.rearrange(other), self.shapes[first]
            axis = int(rng.integers(len(shape)))
            return self.add("Concat", [first, second], resized(2 * shape[axis]), axis=axis)
        if choice < 8:
            number = np.float32(rng.uniform(0.5, 1.5, () if shape[-1] % STEPS == 0 else shape[-1:][: rng.integers(2)]))
            operator = str(rng.choice(["Add", "Sub", "Mul", "Div"]))
            return self.add(operator, [number, x] if operator != "Div" and rng.integers(2) else [x, number], shape)
        return self.rearrange(x)

    def model(self):
        def described(name):
            sizes = [f"{size // STEPS}*steps" if size % STEPS == 0 else size for size in self.shapes[name]]
            return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, sizes)

        chain = ["x"]
        for _ in range(14):
            chain.append(self.grow(chain[-1]))
        outputs = [chain[self.rng.integers(1, 14)], chain[-1]]
        inner = [described(name) for name in self.shapes if name not in ("x", *outputs)]
        ends = [described("x")], [*map(described, outputs)]
        graph = onnx.helper.make_graph(self.nodes, "random", *ends, self.constants, value_info=inner)
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)


@pytest.mark.parametrize("first_seed", [0, 100])
def test_results_stay_and_nodes_go(first_seed):
    counts = np.zeros(2)
    for seed in range(first_seed, first_seed + 100):
        before = RandomGraph(seed).model()
        simplify(tidied := ir.from_proto(before.FromString(before.SerializeToString())))
        models = before, ir.to_proto(tidied)
        counts += [len(model.graph.node) for model in models]
        sessions = [open_session(model.SerializeToString()) for model in models]
        for steps in (1, 4):
            x = {"x": np.random.default_rng(seed).uniform(-1, 1, (1, 6, steps)).astype(np.float32)}
            names = [output.name for output in before.graph.output]
            for expected, found in zip(*(session.run(names, x) for session in sessions), strict=True):
                np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=f"seed {seed}", strict=True)
    assert counts[1] < 0.85 * counts[0]
