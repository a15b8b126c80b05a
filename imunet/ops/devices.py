"""Which devices the kernels can run on."""

import torch

from imunet.errors import InputError


def cuda_problem() -> str:
    """Why CUDA cannot be used, or nothing if it can."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA device"
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's launcher, which needs a C compiler
    except ImportError:
        return "imunet's CUDA kernels need Triton, which is not installed (pip install triton, on Linux)"
    except Exception as error:  # Triton has no one error for a missing compiler, header or driver library
        return f"imunet's CUDA kernels need Triton, which does not work here ({' '.join(str(error).split())[:200]})"
    return ""


def check_device(device: str | torch.device) -> None:
    """Refuse a CUDA device that cannot run the kernels, before any work."""
    if str(device).partition(":")[0] == "cuda" and (problem := cuda_problem()):
        raise InputError(f"cannot use the device {str(device)!r}: {problem}; use the CPU instead")
