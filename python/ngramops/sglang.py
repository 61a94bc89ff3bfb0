"""The SGLang plug-in, which adds `--sampling-backend ngramops`."""

from typing import Any

from ngramops._engines import require_version


def _create_sampler() -> Any:
    require_version("sglang", "1.0")
    from ngramops._sglang_sampler import NgramopsSampler

    return NgramopsSampler()


def register() -> None:
    """SGLang calls this in each of its processes."""
    from sglang.srt.layers.sampler import register_sampler_backend

    register_sampler_backend("ngramops", _create_sampler)
