"""Every private name of PyTorch that the package uses. After an upgrade of torch, look here first."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as module_globals
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

Function = TypeVar("Function", bound=Callable[..., Any])

foreach_add_, foreach_mul_, foreach_sub = torch._foreach_add_, torch._foreach_mul_, torch._foreach_sub
foreach_copy_, foreach_div_ = torch._foreach_copy_, torch._foreach_div_


def children(module: nn.Module) -> dict[str, Any]:
    """The live table of its children. Unlike `named_children`, it lists a child under each name that it has."""
    return module._modules


def tables_of(module: nn.Module) -> tuple[dict[Any, Any], ...]:
    """The live dictionaries that hold its attributes, children, weights and hooks."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks, module._backward_pre_hooks
    return vars(module), module._modules, module._parameters, module._buffers, *hooks


def weights_of(module: nn.Module) -> list[Tensor]:
    """Its own parameters and buffers."""
    return [tensor for tensor in (*module._parameters.values(), *module._buffers.values()) if tensor is not None]


def shallow_copy(module: nn.Module, kind: type[nn.Module], parts: dict[str, Any], changes: dict[str, Any]) -> Any:
    """An instance of `kind` with the parameters and buffers of `module`, other children, and changed attributes."""
    copy = object.__new__(kind)
    object.__setattr__(copy, "__dict__", {**module.__dict__, **changes, "_modules": parts})
    return copy


def is_intercepted(module: nn.Module) -> bool:
    """Whether a call does more than its class's `forward`: it has a hook, a compiler or a `forward` of its own."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(hooks) or module._compiled_call_impl is not None or "forward" in module.__dict__


def runs_forward_of(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `module` is exactly `kind.forward`."""
    return type(module).forward is kind.forward and not is_intercepted(module)


def has_global_hooks() -> bool:
    return bool(module_globals._has_any_global_hook())


def cpu_computes_in(dtype: torch.dtype) -> bool:
    """Whether convolutions have a fast kernel for `dtype` on this CPU."""
    checks = {torch.bfloat16: "_is_mkldnn_bf16_supported", torch.float16: "_is_mkldnn_fp16_supported"}
    return dtype not in checks or (torch.backends.mkldnn.is_available() and getattr(torch.ops.mkldnn, checks[dtype])())


def allow_sides_of_one(program: torch.export.ExportedProgram) -> None:
    """Tracing assumes that no map is one pixel wide, and so refuses small images. Only strides depend on that."""
    for symbol, bounds in program.range_constraints.items():
        program.range_constraints[symbol] = type(bounds)(min(bounds.lower, 1), bounds.upper)
    program._guards_code = [guard for guard in program._guards_code if not guard.endswith("!= 1")]


in_function_mode = torch._C._is_torch_function_mode_enabled


def in_dispatch_mode() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


def is_profiling() -> bool:
    return torch.autograd.profiler._is_profiler_enabled


def in_function_transform() -> bool:
    """Whether forward-mode differentiation or a transform of `torch.func` is under way."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def has_storage(tensor: Tensor) -> bool:
    """False for a tensor that `vmap` has batched."""
    return torch._C._has_storage(tensor)


def current_cuda_stream(device_index: int) -> int:
    """The raw handle, without the cost of making a `torch.cuda.Stream`."""
    return torch._C._cuda_getCurrentRawStream(device_index)


def assume_constant_result(function: Function) -> Function:
    """`torch.compiler.assume_constant_result` without its import of dynamo, which takes seconds."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def silence_capturable_warning(optimizer: torch.optim.Optimizer) -> None:
    vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True


def set_recompile_limit(limit: int) -> None:
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = limit


@contextmanager
def training_compiler_settings(recompile_limit: int) -> Iterator[None]:
    """`torch.compile` otherwise assumes that the backward pass runs under the forward pass's autocast."""
    limits = {"recompile_limit": recompile_limit, "accumulated_recompile_limit": recompile_limit}
    with torch._dynamo.config.patch(limits), torch._functorch.config.patch(backward_pass_autocast="off"):
        yield


def fix_inductor_padding() -> None:
    """Inductor takes the gradient of a replicating pad to be contiguous, which on a CPU needs a contiguous input."""
    from torch._inductor import lowering  # which takes seconds

    lowering.add_layout_constraint(torch.ops.aten.replication_pad2d_backward, lowering.require_contiguous)


def frozen_weights() -> AbstractContextManager[Any]:
    """Lets `torch.compile` treat weights as constants."""
    return torch._inductor.config.patch(freezing=True)


def onednn_pack(weight: Tensor, stride: int, groups: int, input_shape: torch.Size) -> Tensor:
    """`weight` in the layout that `onednn_convolve` wants."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *_geometry(weight, stride, groups), input_shape)


def onednn_convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, groups: int, activation: str, slope: float
) -> Tensor:
    """A convolution, padded by half its kernel, and its activation: the op that `torch.compile` lowers them to."""
    scalars = [slope] if activation == "leaky_relu" else []
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return convolve(x, weight, bias, *_geometry(weight, stride, groups), activation, scalars, "")


def _geometry(weight: Tensor, stride: int, groups: int) -> tuple[Any, ...]:
    return (weight.shape[2] // 2, weight.shape[3] // 2), (stride, stride), (1, 1), groups
