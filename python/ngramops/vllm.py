"""The vLLM plug-in. With `NGRAMOPS_VLLM=1`, a `Sampler` draws tokens and verifies drafts."""

import os

from ngramops._engines import require_version


def register() -> None:
    """vLLM calls this in each of its processes."""
    flag = os.environ.get("NGRAMOPS_VLLM") or "0"
    if flag not in ("0", "1"):
        raise ValueError(f"NGRAMOPS_VLLM must be 0 or 1, got {flag!r}")
    if flag == "0":
        return
    require_version("vllm", "0.36")
    from vllm.v1.worker.gpu.model_states.interface import ModelState

    from ngramops._vllm_sampler import replace_samplers

    ModelState.custom_sampler = replace_samplers  # A model with its own sampler overrides this.
