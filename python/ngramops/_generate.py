"""What a processor needs to know of the `generate` call that runs it.

transformers gives that to its own processors when it builds them, and has no hook for others. It
does pass it to the decoding loop, under the parameter names that `custom_generate` documents, so a
processor reads it from that loop's frame.
"""

import dataclasses
import inspect
from typing import Any

from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from ngramops._arrays import Array

_LOOP_PARAMETERS = {"input_ids", "logits_processor", "stopping_criteria", "generation_config"}
_WARPERS = (TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper, MinPLogitsWarper)


@dataclasses.dataclass(frozen=True)
class Generation:
    """The defaults are for a processor that is called outside `generate`."""

    prompt_length: int | None = None
    padding: Array | int = 0
    """The columns before each row's first token."""
    end_tokens: tuple[int, ...] = ()
    beams: int = 1
    rows_a_prompt: int = 1


def token_ids(ids: Any) -> tuple[int, ...]:
    """Of an `eos_token_id`: None, an id, a list or an array."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return () if ids is None else tuple(ids) if isinstance(ids, list | tuple) else (ids,)


def _loops_running(member: object) -> list[dict[str, Any]]:
    """The arguments of each decoding loop that lists `member`. An assistant's loop comes first."""
    loops, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if _LOOP_PARAMETERS.issubset(frame.f_code.co_varnames[: frame.f_code.co_argcount]):
            loop = frame.f_locals
            processors, criteria = loop["logits_processor"], loop["stopping_criteria"] or ()
            if isinstance(processors, LogitsProcessorList) and member in (*processors, *criteria):
                # The loop's own `input_ids` has grown before it first calls a stopping criterion.
                caller = frame.f_back
                start = caller.f_locals if caller and caller.f_code.co_name == "generate" else loop
                loops.append({**loop, "input_ids": start.get("input_ids", loop["input_ids"])})
    return loops


def generation_of(member: object) -> Generation:
    loops = _loops_running(member)
    if not loops:
        return Generation()
    # `generate` makes this list anew for each call.
    kept = vars(loops[-1]["logits_processor"])
    if "ngramops_generation" not in kept:
        kept["ngramops_generation"] = _describe(loops[-1])
    generation: Generation = kept["ngramops_generation"]
    return generation


def _describe(loop: dict[str, Any]) -> Generation:
    config, inputs = loop["generation_config"], loop.get("model_kwargs", {})
    mask = inputs.get("decoder_attention_mask" if "encoder_outputs" in inputs else "attention_mask")
    padded = mask is not None and mask.ndim == 2 and loop["input_ids"].shape[1] > 0
    return Generation(
        prompt_length=loop["input_ids"].shape[1],
        padding=(mask != 0).int().argmax(1) if padded else 0,
        end_tokens=token_ids(config.eos_token_id),
        beams=config.num_beams or 1,
        rows_a_prompt=max(config.num_beams or 1, config.num_return_sequences or 1),
    )


def remove_stock_warpers(member: object) -> None:
    """From behind `member`, where `generate` has put them, with a top-k of 50 by default."""
    for loop in _loops_running(member):
        processors = loop["logits_processor"]
        behind = processors.index(member) + 1
        processors[behind:] = [each for each in processors[behind:] if type(each) not in _WARPERS]
