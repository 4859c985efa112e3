"""The device, the threads and, under `torchrun`, the other processes."""

import atexit
import os
import platform
import sys
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from tumorscope.recipes.schema import Recipe
from tumorscope.training.cpu_tuning import retain_freed_memory
from tumorscope.utils.concurrency import count_usable_cores
from tumorscope.utils.errors import UsageError


@dataclass(frozen=True)
class Accelerator:
    """Where this process trains, and its rank among `process_count` processes."""

    device: torch.device
    uses_bf16: bool
    rank: int = 0
    process_count: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture autocast's weight cache.
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.uses_bf16, cache_enabled=False
        )

    def sum_over_processes(self, values: Tensor) -> Tensor:
        if self.process_count > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def broadcast_integer(self, value: int) -> int:
        """Return the main process's `value`."""
        own = torch.tensor(value if self.is_main_process else 0, device=self.device)
        return int(self.sum_over_processes(own))

    def wait_for_processes(self) -> None:
        if self.process_count > 1:
            distributed.barrier()


def create_accelerator(recipe: Recipe) -> Accelerator:
    """Choose the device and precision for `recipe`, and join the processes of `torchrun`."""
    settings = recipe.training
    is_available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    device_type: str = settings.device
    if device_type == "auto":
        device_type = next(name for name, available in is_available.items() if available)
    if not is_available[device_type]:
        raise UsageError(f"training.device is '{device_type}', but PyTorch finds none here.")
    process_count = int(os.environ.get("WORLD_SIZE", "1"))
    if settings.batch_size < 2 * process_count:
        raise UsageError("training.batch_size must be at least twice the number of processes.")
    if process_count > 1 and device_type == "mps":
        raise UsageError(
            "PyTorch cannot train with several processes on 'mps'. Run without torchrun, or "
            "with --set training.device=cpu."
        )
    device = torch.device(device_type)
    if device_type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        # Features that are cached or calibrated on must equal those of the exported model.
        torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))
    retain_freed_memory()
    if process_count > 1 and not distributed.is_initialized():
        distributed.init_process_group("nccl" if device_type == "cuda" else "gloo")
        atexit.register(distributed.destroy_process_group)
    uses_bf16 = settings.mixed_precision and _is_bf16_faster(recipe, device_type)
    return Accelerator(device, uses_bf16, int(os.environ.get("RANK", "0")), process_count)


def describe_hardware(accelerator: Accelerator) -> dict[str, object]:
    """Return the hardware of `accelerator`, and the peak memory of this process."""
    if sys.platform == "win32":
        import psutil

        peak_bytes = psutil.Process().memory_info().peak_wset
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    is_cuda = accelerator.device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name() if is_cuda else accelerator.device.type,
        "system": f"{platform.system()} {platform.machine()}",
        "cores": count_usable_cores(),
        "processes": accelerator.process_count,
        "peak_memory_mb": round(peak_bytes / 2**20),
        "peak_gpu_memory_mb": round(torch.cuda.max_memory_allocated() / 2**20) if is_cuda else None,
    }


def _is_bf16_faster(recipe: Recipe, device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    is_native = device_type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return is_native and not recipe.network.traits.has_frozen_features
