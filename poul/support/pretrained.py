"""A pretrained model's published safetensors file, which trainer and auditor each bring themselves."""

from pathlib import Path

import safetensors

from poul.protocol.errors import InputError
from poul.protocol.files.tensors import tensor_digest


def published_digests(path: Path) -> set[bytes]:
    """By content, since loading renames tensors. A program holds every float as a float32."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:  # NumPy has no bfloat16
            tensors = map(file.get_tensor, file.keys())
            return {tensor_digest((t.float() if t.is_floating_point() else t).numpy()) for t in tensors}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"the base {path} is not a safetensors file ({error})") from error
