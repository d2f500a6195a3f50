"""What --device names."""

import torch

from libsigio.errors import InputError


def chosen_device(name: str) -> torch.device:
    """Return the device. A GPU becomes torch's current one, which is where libraries start their kernels."""
    try:
        device = torch.zeros(1, device=name).device
    except Exception as error:  # torch has a different type for each reason
        cause = f"torch cannot use {name!r} here ({str(error).splitlines()[0][:100]})"
        raise InputError("--device", cause, "Use cpu, or install a build of torch for your GPU") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
