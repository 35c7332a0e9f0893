"""A pretend `cuda` or `mps` device for a CPU build of torch (Linux).

    python -m tests.devices.stand_in cuda train tickets.csv --target team --out runs/a machine.device=cuda

Its tensors report the real device type, so Paceline takes its real GPU branches and torch applies its real
autocast lists, but they compute on the CPU. It refuses what the hardware refuses: mixed devices, .numpy(),
float64 on MPS, operations that torch has no kernel for there, and the argument rules of the recurrent and
fused optimizer kernels. It cannot be undone, so give it a process of its own. It knows nothing of speed,
memory, NCCL, or faults in the real kernels.
"""

import collections
import ctypes
import re
import sys
import traceback
from pathlib import Path

import torch
import torchgen
from torch.utils._python_dispatch import return_and_correct_aliasing

aten = torch.ops.aten
MAY_MIX = {"copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_"}
WAITS = {
    "_local_scalar_dense",
    "nonzero",
    "_coalesce",
    "equal",
    "masked_select",
    "_unique2",
    "unique_consecutive",
    "bincount",
    "repeat_interleave",
}
waits: collections.Counter[str] = collections.Counter()
"""The lines of Paceline at which the host would wait for the device."""
device: torch.device
_no_kernel: set[str] = set()
_kept = []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        if device.type == "mps" and inner.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        where = (
            {} if inner.is_sparse else {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        )
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, layout=inner.layout, device=device, **where
        )
        self.host = inner
        return self

    def __repr__(self):
        return f"OnDevice({self.host!r})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__, dict(kwargs or {})
        tensors = []
        _mapped(torch.Tensor, tensors.append, (args, kwargs))
        on_host = [t for t in tensors if not isinstance(t, cls)]
        strict = name.startswith("_fused") or name in ("cat", "stack")  # elsewhere a CPU scalar will do
        if (name not in MAY_MIX and any(t.ndim or strict for t in on_host)) or (
            name.startswith(("index", "_index")) and not isinstance(args[0], cls)
        ):
            raise RuntimeError(f"{op}: expected all tensors on one device, but found {device} and cpu")
        if op.name().removeprefix("aten::") in _no_kernel:
            raise NotImplementedError(f"{op} is not implemented for {device.type}")
        if name.startswith("_fused"):
            _check_fused(name, args, kwargs)
        leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
        crosses = name == "copy_" and isinstance(args[0], cls) != isinstance(args[1], cls)
        masks = name.startswith("index") and any(t.dtype == torch.bool for t in tensors[1:])
        if name in WAITS or leaves or masks or (crosses and not _is_queued(*args)):
            _note_wait()
        if "device" in kwargs:
            kwargs |= {"device": torch.device("cpu")}
        inner_args, inner_kwargs = _mapped(cls, lambda t: t.host, (args, kwargs))
        result = op(*inner_args, **inner_kwargs)
        if leaves:
            return result
        given = {id(getattr(t, "host", t)): t for t in tensors} if op._schema.is_mutable else {}
        result = _mapped(torch.Tensor, lambda t: given[id(t)] if id(t) in given else cls(t), result)
        if torch.Tag.inplace_view in op.tags:
            return return_and_correct_aliasing(op, args, kwargs, result)
        return result


def _mapped(kind, function, nest):
    """Several times quicker than torch's `tree_map_only`."""
    if isinstance(nest, kind):
        return function(nest)
    if isinstance(nest, list | tuple):
        return type(nest)([_mapped(kind, function, item) for item in nest])
    return (
        {key: _mapped(kind, function, item) for key, item in nest.items()} if isinstance(nest, dict) else nest
    )


def _is_queued(target, source, non_blocking=False):
    """Any other copy between the host and the device waits for all the work before it."""
    return isinstance(target, OnDevice) and non_blocking


def _without_kernel(key):
    """By torch's own table of kernels: the operations that the CPU has, and this kind of device has not."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {entry.partition("(")[0]: entry for entry in table.read_text().split("\n- func: ")[1:]}

    def backends(entry):
        declared = set(re.findall(r"\w+", " ".join(re.findall(r"^    (\w[\w, ]*):", entry, re.MULTILINE))))
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        return declared | (backends(entries[delegate[1]]) if delegate else set())

    return {
        name
        for name, entry in entries.items()
        if "CPU" in (found := backends(entry)) and not any(b == key or "Composite" in b for b in found)
    }


def _check_fused(name, args, kwargs):
    """ForeachUtils.h, check_fast_path_restrictions; and mps/operations/FusedSgdKernel.mm."""
    if device.type == "mps" and (kwargs.get("grad_scale") is not None or kwargs.get("found_inf") is not None):
        raise RuntimeError("grad_scale and found_inf are not supported on MPS")
    lists = [tensors for tensors in args[: 4 if "adam" in name else 3] if tensors]
    for tensors in zip(*lists, strict=True):
        layouts = {tuple((n, s) for n, s in zip(t.shape, t.stride(), strict=True) if n != 1) for t in tensors}
        if len(layouts) > 1 or any(t.dtype != lists[0][0].dtype for t in tensors):
            raise RuntimeError(f"{name}: params, grads and state must have same dtype, device, and layout")


def _recurrent(op):
    def _run_recurrent(x, state, weights, biases, layers, dropout, train, *options):
        is_lstm = isinstance(state, list | tuple)
        states, dtype = list(state) if is_lstm else [state], x.dtype
        if device.type == "cuda":
            if torch.is_autocast_enabled("cuda"):  # cudnn/AutocastRNN.cpp: half, whatever was asked for
                dtype = torch.float16
                x, states, weights = _mapped(torch.Tensor, torch.Tensor.half, (x, states, weights))
            if not all(part.is_contiguous() for part in states):  # native/cudnn/RNN.cpp
                raise RuntimeError("rnn: hx is not contiguous")
            if not train and torch.is_grad_enabled() and any(t.requires_grad for t in [x, *weights]):
                raise RuntimeError("cudnn RNN backward can only be called in training mode")
        # mps/operations/RnnOps.mm declares every placeholder with the input's type, and casts nothing.
        if {t.dtype for t in [*states, *weights]} != {dtype}:
            found = [str(t.dtype) for t in (x, states[0], weights[0])]
            raise RuntimeError(f"{op}: input, state and weights differ in dtype: {found}")
        x, states, weights = _mapped(torch.Tensor, _on_host, (x, states, list(weights)))
        results = op(x, states if is_lstm else states[0], weights, biases, layers, dropout, train, *options)
        return tuple(result.to(device, dtype) for result in results)

    return _run_recurrent


def _plain_attention(*args, **kwargs):
    """Metal's own kernel is not in this build."""
    query, key, value, mask, *options = *args, *[None] * (len(args) == 3)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, mask, *options, **kwargs)[0]


def _on_host(tensor):
    if not isinstance(tensor, OnDevice):
        raise RuntimeError("Input and hidden tensors are not at the same device")
    return tensor.cpu().float()


def _in_recurrent_backward():
    """The copies that stand in for a recurrent kernel are not the model's, nor are their gradients'."""
    node = torch._C._current_autograd_node()
    return node is not None and node.name() == "ToCopyBackward0"


def _note_wait():
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    innermost = next((frame for frame in frames if "/paceline/" in frame.filename), None)
    if (
        innermost
        and not any(frame.name == "_run_recurrent" for frame in frames)
        and not _in_recurrent_backward()
    ):
        waits[f"{innermost.filename.rpartition('/paceline/')[2]}:{innermost.lineno}"] += 1


def _claim_accelerator(kind):
    """Autograd wants a device guard and a built accelerator. This leans on torch's C++ layout."""
    folder = Path(torch.__file__).parent / "lib"
    guards = (ctypes.c_void_p * 21).in_dll(
        ctypes.CDLL(folder / "libc10.so"), "_ZN3c104impl26device_guard_impl_registryE"
    )
    device_type = getattr(torch._C._autograd.DeviceType, kind.upper())
    guard = type("Guard", (torch._C._acc.DeviceGuard,), {"type_": lambda self: device_type})()
    torch._C._acc.register_python_privateuseone_device_guard(guard)
    guards[int(device_type)] = guards[int(torch._C._autograd.DeviceType.PrivateUse1)]
    name = {"cuda": "_ZN2at6detail12getCUDAHooksEv", "mps": "_ZN2at6detail11getMPSHooksEv"}[kind]
    get_hooks = getattr(ctypes.CDLL(folder / "libtorch_cpu.so"), name)
    get_hooks.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))
    hooks, yes = get_hooks(), ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)
    methods = (ctypes.c_void_p * 128)(*hooks[0][:128])
    methods[2] = methods[4] = ctypes.cast(yes, ctypes.c_void_p)  # isBuilt and hasPrimaryContext
    hooks[0] = methods
    _kept.extend([guard, methods, yes])


def install(kind):
    global device
    device, key = torch.device(kind, 0), kind.upper()
    _claim_accelerator(kind)
    _no_kernel.update(_without_kernel(key))
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_swap_module_params_on_conversion(True)  # a parameter stays the same object

    def made_on_cpu(op):
        return lambda *args, **kwargs: OnDevice(op(*args, **kwargs | {"device": torch.device("cpu")}))

    def copy(target, source, non_blocking=False):  # torch.tensor(device=...) bypasses __torch_dispatch__
        if not _is_queued(target, source, non_blocking):
            _note_wait()
        getattr(target, "host", target).copy_(getattr(source, "host", source))
        return target

    library = torch.library.Library("aten", "IMPL")
    _kept.append(library)
    for op in (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
    ):
        library.impl(op, made_on_cpu(op), key)
    library.impl("copy_", copy, key)
    library.impl("lstm.input", _recurrent(aten.lstm.input), f"Autograd{key}")
    if kind == "cuda":
        library.impl("gru.input", _recurrent(aten.gru.input), "AutogradCUDA")
        torch.Tensor.pin_memory = lambda self: self
        torch.cuda.amp.common.amp_definitely_not_available = lambda: False
        answers = {"device_count": 1, "is_bf16_supported": True, "get_device_name": "stand-in cuda"}
        answers |= {"max_memory_allocated": 0, "is_current_stream_capturing": False}
        answers |= {
            "get_device_capability": (8, 0),
            "is_available": True,
            "get_arch_list": ["sm_75", "sm_90a"],
        }
        for name, answer in (answers | dict.fromkeys(["_lazy_init", "synchronize"])).items():
            setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        current = [0]
        torch.cuda.current_device = lambda: current[-1]
        torch.cuda.set_device = lambda chosen: current.append(getattr(chosen, "index", chosen))
        torch.cuda.default_generators = (generator := torch.Generator(),)
        torch.cuda.manual_seed = generator.manual_seed
    else:
        library.impl("scaled_dot_product_attention", _plain_attention, "AutogradMPS")
        torch.backends.mps.is_available = torch.backends.mps.is_macos_or_newer = lambda *args: True
    torch.accelerator.synchronize = lambda *args: None


if __name__ == "__main__":
    install(sys.argv.pop(1))
    from paceline.cli.main import run

    sys.exit(run(sys.argv[1:]))
