"""Two devices, `sim:0` and `sim:1`, that compute on the CPU and refuse what CUDA or Apple's MPS refuses.

They show placement and waits only: not speed, memory or kernels.
`install` cannot be undone, so it needs its own process.
"""

import os

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

NAME = "sim"
CPU = torch.device("cpu")
aten = torch.ops.aten

_COPIES = (aten.copy_.default, aten._to_copy.default)
_INDEXING = (
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)
_kept = []
_READ_BACK = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)
waits = []
"""The operations at which the host would have waited for all that is queued on a real device."""
used = set()
"""The devices on which a matrix product has run."""


class Placed(torch.Tensor):
    """Holds a CPU tensor, and claims to lie on a device."""

    @staticmethod
    def __new__(cls, held, device):
        if held.dtype == torch.float64:
            raise TypeError(f"Cannot convert a {NAME} tensor to {held.dtype}")
        placed = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=device
        )
        placed.held = held
        return placed

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def __repr__(self):
        return f"Placed({self.held}, {self.device})"

    def tolist(self):
        waits.append("tolist")
        return self.held.tolist()


class _Mode(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _tensors(values):
    """Those among an operation's arguments. This and `_mapped` are several times quicker than torch's trees."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _mapped(change, value):
    if isinstance(value, (list, tuple)):
        return type(value)([_mapped(change, each) for each in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _bare(tensor):
    return tensor.held if isinstance(tensor, Placed) else tensor


def _numbered(device):
    return torch.device(NAME, device.index or 0) if device.type == NAME else device


def _check(operation, args, kwargs):
    """CUDA lets through a CPU scalar, CPU indices into a device's tensor, and copies."""
    if operation in _COPIES:
        return
    if operation in _INDEXING:
        args = (args[0], [index for index in args[1] if isinstance(index, Placed)], *args[2:])
    tensors = _tensors((*args, *kwargs.values()))
    written = args[0] if operation._schema.is_mutable else None
    devices = {t.device for t in tensors if isinstance(t, Placed) or t.ndim or t is written}
    if len(devices) > 1:
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operation} got {sorted(map(str, devices))}"
        )


def _would_wait(operation, args, kwargs):
    """Reading a result waits. So does a copy from the host that is not told otherwise, as of a list of indices."""
    if operation is aten._to_copy.default:
        target = kwargs.get("device", args[0].device)
        return target.type != args[0].device.type and (target == CPU or not kwargs.get("non_blocking"))
    if operation is aten.copy_.default:
        return args[0].device.type != args[1].device.type
    if operation in _INDEXING:
        return any(index.is_cpu or index.dtype == torch.bool for index in _tensors(args[1]))
    return operation in _READ_BACK


def _run(operation, args, kwargs):
    if operation is aten._has_compatible_shallow_copy_type.default:
        return False
    placed = [tensor for tensor in _tensors((*args, *kwargs.values())) if isinstance(tensor, Placed)]
    asked = kwargs.get("device")
    if not placed and (asked is None or asked.type != NAME):
        return operation(*args, **kwargs)
    _check(operation, args, kwargs)
    if _would_wait(operation, args, kwargs):
        waits.append(str(operation))
    device = placed[0].device if asked is None else _numbered(asked)
    if kwargs.get("generator") is not None and device.type == NAME:
        raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'")
    if operation in (aten.mm.default, aten.addmm.default, aten.bmm.default):
        used.add(str(device))
    bare_kwargs = {name: _mapped(_bare, value) for name, value in kwargs.items()}
    if asked is not None and asked.type == NAME:
        bare_kwargs["device"] = CPU
    result = operation(*_mapped(_bare, args), **bare_kwargs)
    if operation is aten.copy_.default:
        return args[0]
    if device.type != NAME:
        return result
    result = _mapped(lambda tensor: Placed(tensor, device), result)
    return (
        return_and_correct_aliasing(operation, args, kwargs, result)
        if placed and result is not None
        else result
    )


class _Backend(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2


def install():
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    # `torch.tensor(..., device=...)` reaches the backend without passing the mode.
    library = torch.library.Library("aten", "IMPL")

    def empty(size, dtype=None, device=None, **_):
        return Placed(torch.empty(size, dtype=dtype), _numbered(device))

    def empty_strided(size, stride, dtype=None, device=None, **_):
        return Placed(torch.empty_strided(size, stride, dtype=dtype), _numbered(device))

    def copy_from(source, target, non_blocking=False):
        waits.append("_copy_from")
        getattr(target, "held", target).copy_(getattr(source, "held", source))
        return target

    for name, kernel in {
        "empty.memory_format": empty,
        "empty_strided": empty_strided,
        "_copy_from": copy_from,
    }.items():
        library.impl(name, kernel, "PrivateUse1")
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.accelerator.empty_cache = lambda: None  # accelerate calls it, and the devices have no allocator
    # A mode holds only in its own thread.
    torch.autograd.set_multithreading_enabled(False)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    _kept.extend([library, _Mode().__enter__()])
