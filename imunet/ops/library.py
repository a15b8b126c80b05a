"""Registers a primitive with `torch.library`, and with the transforms of `torch.func`."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

# `torch.library.custom_op` would import dynamo on its first call, which costs a second.
_LIBRARY = torch.library.Library("imunet", "DEF")
_TENSORS, _SCALARS = (Tensor, torch.nn.Parameter), (bool, int, float, type(None))
_WATCHERS = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_mode_enabled,
    torch._C._is_tracing,
    torch.autograd._profiler_enabled,
)


def _in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def exporting() -> bool:
    """`torch.compiler.is_exporting`, which in torch 2.11 is also true under `torch.compile`."""
    return torch.compiler._is_exporting_flag


def transformed() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or _in_forward_mode()


def plainly_on_cpu(args: tuple[Any, ...]) -> bool:
    """Whether only the CPU's kernel need see a call: no autograd, transform, tracer, mode or tensor subclass."""
    if torch.compiler.is_compiling() or transformed() or any(map(operator.call, _WATCHERS)):
        return False
    recording = torch.is_grad_enabled()
    for x in args:
        if type(x) not in _SCALARS and (type(x) not in _TENSORS or not x.is_cpu or (recording and x.requires_grad)):
            return False
    return True


@dataclass(frozen=True)
class Primitive:
    """An op whose every derivative is right or raises.

    torch's registered autograd formula fails under `torch.func.grad` and gives zeros in forward mode, so those calls
    take another way. All others go straight to `op`, or past its dispatcher, which costs more than a short scan.
    """

    op: Any
    on_cpu: Callable[..., Any]
    function: Any  # the op as an `autograd.Function`
    plain: Callable[..., Any] | None
    has_backward: bool

    def __call__(self, *args: Any) -> Any:
        if plainly_on_cpu(args):
            return self.on_cpu(*args)
        if not transformed() and (self.has_backward or not torch.is_grad_enabled()):
            return self.op(*args)
        if self.plain is not None and _in_forward_mode():
            return self.plain(*args)
        return self.function.apply(*args)


def on_first_call(module: str, name: str) -> Callable[..., Any]:
    """numba and Triton are slow to import, and a process seldom needs both."""
    body = cache(lambda: getattr(import_module(module), name))
    return lambda *args: body()(*args)


def _one_at_a_time(call: Callable[..., Any], count: int, axes: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
    """A rule for `vmap`. The ops' own batch axis would not do, since they sum gradients over it."""
    pairs = list(zip(args, axes, strict=True))
    results = [call(*(x if axis is None else x.select(axis, i) for x, axis in pairs)) for i in range(count)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), (0,) * len(results[0])


def define(
    schema: str,
    reference: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
    *,
    plain: Callable[..., Any] | None = None,
    refusal: str = "",
) -> Primitive:
    """Define `imunet::NAME`.

    `reference` is `ops.reference.FAMILY.NAME`. Its twins in `ops.cpu.FAMILY` and `ops.cuda.FAMILY` serve those
    devices, and it serves every other. `plain` is a body that torch can differentiate by itself, for forward mode.
    `refusal` is the message for a derivative that neither it nor `backward` gives.
    """
    name = _LIBRARY.define(schema)
    family = reference.__module__.removeprefix("imunet.ops.reference.").partition(".")[0]
    _LIBRARY.impl(name, reference, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, on_cpu := on_first_call(f"imunet.ops.cpu.{family}", name), "CPU")
    _LIBRARY.impl(name, on_first_call(f"imunet.ops.cuda.{family}", name), "CUDA")
    torch.library.register_fake(f"imunet::{name}", fake, lib=_LIBRARY)
    if backward is not None:
        torch.library.register_autograd(f"imunet::{name}", backward, setup_context=setup_context, lib=_LIBRARY)
    op = getattr(torch.ops.imunet, name).default

    def forward(*args: Any) -> Any:
        results = op(*args)
        return tuple(results) if isinstance(results, list) else results

    def refuse(*_: Any) -> None:
        raise NotImplementedError(refusal or f"{name} has no such derivative")

    methods: dict[str, Callable[..., Any]] = {
        "forward": forward,
        "setup_context": setup_context or (lambda ctx, inputs, output: None),
        "backward": backward or refuse,
        "jvp": refuse,
        "vmap": lambda info, axes, *args: _one_at_a_time(primitive, info.batch_size, axes, args),
    }
    function = type(name, (torch.autograd.Function,), {key: staticmethod(method) for key, method in methods.items()})
    primitive = Primitive(op, on_cpu, function, plain, backward is not None)
    return primitive
