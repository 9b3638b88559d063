"""Where training may use bfloat16, at twice the speed."""

from functools import cache

import torch


@cache
def has_bfloat16(device_type: str) -> bool:
    """In hardware. Emulated, it is far slower than single precision."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
