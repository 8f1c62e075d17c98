"""`torch.spirv`, which is to the device "spirv" what `torch.cuda` is to "cuda"."""

import secrets
from contextlib import nullcontext
from typing import Any

import torch

from mlir_spirv_runtime import Device, DeviceError

from .. import _generator, _runtime


def is_available() -> bool:
    """Whether the device that `MLIR_SPIRV_DEVICE` names can be opened."""
    try:
        _runtime.home()
    except DeviceError:
        return False
    return True


def is_initialized() -> bool:
    return _runtime.is_open()


def device_count() -> int:
    """A process has one device."""
    return int(is_available())


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """Put later tensors on an open `Device`. As an index, only 0 is taken."""
    if isinstance(device, Device):
        _runtime.set_home(device)
        return
    index = device if isinstance(device, int) else torch.device(device).index
    if index and index > 0:
        raise RuntimeError(f"there is no spirv:{index}: MLIR_SPIRV_DEVICE chooses the one device")


def device(device: Any) -> nullcontext[None]:
    set_device(device if isinstance(device, int) else torch.device(device or "spirv"))
    return nullcontext()


def get_device_name(device: Any = None) -> str:
    return _runtime.home().name


def synchronize(device: Any = None) -> None:
    """Wait for all work so far, and raise the error of any check that has failed in it."""
    if _runtime.is_open():
        _runtime.synchronize(_runtime.home())


def manual_seed(seed: int) -> None:
    _generator.default.set_state(int(seed), 0)


def seed() -> None:
    manual_seed(secrets.randbits(64))


manual_seed_all, seed_all = manual_seed, seed


def initial_seed() -> int:
    return _generator.default.seed


def get_rng_state(device: Any = None) -> Any:
    """Return 16 bytes on the CPU, which mean the same on any device."""
    state = [_generator.default.seed, _generator.default.count]
    return torch.tensor(state, dtype=torch.uint64, device="cpu").view(torch.uint8)


def set_rng_state(new_state: Any, device: Any = None) -> None:
    if not torch.is_tensor(new_state) or (new_state.dtype, new_state.shape) != (torch.uint8, (16,)):
        raise RuntimeError("the state must be the 16 bytes that torch.spirv.get_rng_state gives")
    _generator.default.set_state(*new_state.cpu().clone().view(torch.uint64).tolist())


def get_rng_state_all() -> list[Any]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Any) -> None:
    set_rng_state(*new_states)


def memory_allocated(device: Any = None) -> int:
    """The bytes of the tensors that are alive."""
    return _runtime.home().memory.in_use


def max_memory_allocated(device: Any = None) -> int:
    return _runtime.home().memory.peak


def memory_reserved(device: Any = None) -> int:
    """The bytes taken from the driver, in use or not."""
    return _runtime.home().memory.reserved


def reset_peak_memory_stats(device: Any = None) -> None:
    _runtime.home().reset_peak_memory()


def empty_cache() -> None:
    if _runtime.is_open():
        _runtime.home().release_memory()


def bytes_transferred() -> tuple[int, int]:
    """The bytes of tensors copied so far to the device, and from it."""
    return _runtime.home().transferred


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]
