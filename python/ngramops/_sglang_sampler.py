"""SGLang's sampler, with `sample` in place of its softmax, filters and draw.

SGLang has applied the penalties, the biases and the grammar before it calls a backend.
"""

from typing import Any

from sglang.srt.layers.sampler import Sampler
from sglang.srt.runtime_context import get_exec

import ngramops
from ngramops._arrays import Array
from ngramops._op import Floats


def _draw(logits: Array, temperature: Floats, info: Any, positions: Array) -> Array:
    """It may overwrite the logits."""
    top_p = info.top_ps
    if info.facts.need_top_k and info.facts.need_top_p:  # SGLang's top-p is of the whole row.
        ngramops.filter_logits(logits, temperature=temperature, top_p=top_p, out=logits)
        top_p = 1.0
    tokens = ngramops.sample(
        logits,
        temperature=temperature,
        top_k=info.top_ks,
        top_p=top_p,
        min_p=info.min_ps,
        seed=info.sampling_seeds,
        offset=None if info.sampling_seeds is None else positions,
    )
    return tokens.clamp_min_(0)  # SGLang would look -1 up as a token.


class NgramopsSampler(Sampler):  # type: ignore[misc]
    def forward(
        self, logits_output: Any, sampling_info: Any, return_logprob: bool, *more: Any, **named: Any
    ) -> Array:
        """`more` are the requests for log-probabilities, and then the positions."""
        info = sampling_info
        masks = info.sampling_mask_batch_indices is not None
        if return_logprob or masks or info.facts.all_greedy or self.use_log_softmax_logprob:
            return super().forward(logits_output, info, return_logprob, *more, **named)
        positions = named["positions"] if "positions" in named else more[2]
        tokens = _draw(logits_output.next_token_logits, info.temperatures[:, 0], info, positions)
        self._sync_token_ids_across_tp(tokens, info)
        return tokens

    def _sample_from_probs(self, probs: Array, info: Any, positions: Array, simple: bool) -> Any:
        if info.sampling_mask_batch_indices is None:
            return _draw(probs.log(), 1.0, info, positions), None
        with get_exec().kernel.override(sampling_backend="pytorch"):  # It knows no other names.
            return super()._sample_from_probs(probs, info, positions, simple)
