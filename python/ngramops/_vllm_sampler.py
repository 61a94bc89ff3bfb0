"""vLLM's two samplers, over one `Sampler` whose slots are vLLM's request indices.

The stock state is kept too. A batch with a request that needs it goes to the stock code, and its
tokens are then appended to the slots.
"""

import logging
from typing import Any

import numpy as np
import torch
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.sample import sampler as stock
from vllm.v1.worker.gpu.sample.output import SamplerOutput
from vllm.v1.worker.gpu.spec_decode import rejection_sampler as stock_drafts

import ngramops
from ngramops._arrays import Array

_log = logging.getLogger("vllm.ngramops")
_BUILT_IN_PROCESSORS = 3


def replace_samplers(model_state: Any, sampler: Any) -> tuple[Any, Any] | None:
    """For `ModelState.custom_sampler`."""
    config = model_state.vllm_config
    drafting = config.speculative_config
    lacking = {
        "this kind of sampler": type(sampler) is not stock.Sampler,
        "custom logits processors": len(sampler.logits_processors) > _BUILT_IN_PROCESSORS,
        "trace replay": sampler.trace_replay_state is not None,
        "sampling masks": sampler.return_sampling_mask,
        "counting NaNs": sampler.compute_nans,
        "drafts that are sampled": drafting and drafting.draft_sample_method != "greedy",
        "this rejection method": drafting and drafting.rejection_sample_method != "standard",
    }
    if reasons := [reason for reason, applies in lacking.items() if applies]:
        _log.warning("vLLM keeps its own sampler: ngramops lacks %s", " and ".join(reasons))
        return None
    ours = NgramopsSampler(sampler, config.model_config.max_logprobs)
    return ours, drafting and NgramopsVerifier(ours, drafting, model_state.device)


class NgramopsSampler(stock.Sampler):  # type: ignore[misc]
    def __init__(self, built: Any, max_logprobs: int) -> None:
        self.__dict__.update(vars(built))
        requests = self.req_states
        self.slots = ngramops.Sampler(
            requests.max_num_reqs,
            requests.vocab_size,
            # vLLM ends its requests itself, and may have run ahead by then.
            requests.max_model_len + 4 * (requests.num_speculative_steps + 1),
            like=requests.last_sampled_tokens,
            max_logprobs=max_logprobs if 0 <= max_logprobs <= 256 else 256,
            logprobs_mode="processed" if self.logprobs_mode == "processed_logprobs" else "raw",
        )
        self.needs_stock = np.zeros(requests.max_num_reqs, bool)
        self._arrived: dict[int, Any] = {}

    def add_request(self, req_idx: int, sampling_params: Any) -> None:
        super().add_request(req_idx, sampling_params)
        self._arrived[req_idx] = sampling_params

    def apply_staged_writes(self) -> None:
        """Only now are the new requests' tokens in vLLM's table."""
        super().apply_staged_writes()
        while self._arrived:
            slot, given = self._arrived.popitem()
            self.needs_stock[slot] = not self._add(slot, given)
            if self.needs_stock[slot]:
                self.slots.remove(slot)

    def _add(self, slot: int, given: Any) -> bool:
        scores_logits = given.logprobs is not None and self.logprobs_mode.endswith("logits")
        if scores_logits or given.logprob_token_ids or given.thinking_token_budget is not None:
            return False
        requests = self.req_states
        tokens = requests.all_token_ids.gpu[slot, : requests.prefill_len.np[slot]]
        prompt = requests.prompt_len.np[slot]
        same = ["temperature", "top_k", "top_p", "min_p", "min_tokens", "logprobs", "logit_bias"]
        same += ["repetition_penalty", "presence_penalty", "frequency_penalty"]
        try:
            params = ngramops.SamplingParams(
                **{name: getattr(given, name) for name in same},
                seed=self.sampling_states.seeds.np[slot],
                allowed_token_ids=given.allowed_token_ids or None,
                bad_words_ids=given.bad_words_token_ids,
                held_token_ids=given.all_stop_token_ids,
                filter_order="min_p_first",
            )
            self.slots.add(slot, tokens[:prompt], params, output=tokens[prompt:])
        except ValueError as error:  # Such as all log-probabilities, or a full pool.
            _log.debug("A request goes to vLLM's own sampler: %s", error)
            return False
        return True

    def __call__(self, logits: Array, input_batch: Any) -> Any:
        if self.needs_stock[input_batch.idx_mapping_np].any():
            return self.follow(super().__call__(logits, input_batch), input_batch)
        step = self.slots.step(logits, self.sampling_slots(input_batch))
        counts = torch.ones_like(step.tokens)
        return self.output(step.tokens[:, None], counts, step, input_batch, slice(None))

    def sampling_slots(self, batch: Any) -> Array:
        """-1 for a request whose prefill is not done."""
        if not batch.has_prefill:
            return batch.idx_mapping
        done = (
            batch.seq_lens[: batch.num_reqs] >= self.req_states.prefill_len.gpu[batch.idx_mapping]
        )
        return batch.idx_mapping.where(done, -1)

    def follow(self, output: Any, batch: Any) -> Any:
        """Records what the stock code has drawn."""
        tokens = output.sampled_token_ids
        drawn = torch.arange(tokens.shape[1], device=tokens.device) < output.num_sampled[:, None]
        self.slots.append(tokens.where(drawn, -1), batch.idx_mapping)
        return output

    def output(self, tokens: Array, counts: Array, steps: Any, batch: Any, rows: Any) -> Any:
        """`rows` picks, from each array of `steps`, an entry for each row of logits."""
        scores = None
        if wanted := self.get_logprobs_dims(batch.idx_mapping_np):
            ids, log_probs = (
                torch.cat([own[rows][:, None], top[rows][:, : wanted[0]]], 1)
                for own, top in (
                    (steps.tokens, steps.top_tokens),
                    (steps.log_probs, steps.top_log_probs),
                )
            )
            firsts = batch.cu_num_logits.clone() if batch.num_draft_tokens else None
            scores = LogprobsTensors(ids.clamp_min_(0), log_probs, steps.ranks[rows], None, firsts)
        sampled, rejected = get_num_sampled_and_rejected(
            counts,
            batch.seq_lens,
            batch.cu_num_logits,
            batch.idx_mapping,
            self.req_states.prefill_len.gpu,
        )
        # vLLM has no way to fail one request here, and would look -1 up as a token.
        return SamplerOutput(tokens.long().clamp_min_(0), scores, None, sampled, rejected)


class NgramopsVerifier(stock_drafts.RejectionSampler):  # type: ignore[misc]
    def __call__(self, logits: Array, input_batch: Any, draft_logits: Any = None) -> Any:
        sampler, batch = self.sampler, input_batch
        if draft_logits is not None or sampler.needs_stock[batch.idx_mapping_np].any():
            return sampler.follow(super().__call__(logits, batch, draft_logits), batch)
        inputs, _ = stock_drafts.gather_draft_sampled(
            batch.input_ids,
            batch.positions,
            batch.logits_indices,
            batch.expanded_idx_mapping,
            batch.expanded_local_pos,
            sampler.req_states.prefill_len.gpu,
        )
        firsts = batch.cu_num_logits[: batch.num_reqs + 1]
        depths = batch.expanded_local_pos.long()
        rows = (depths == 0).cumsum(0) - 1, depths
        paths = inputs.new_full((batch.num_reqs, self.num_speculative_steps + 1), -1)
        paths[rows] = inputs
        slots = sampler.sampling_slots(batch)
        steps = sampler.slots.verify(logits, paths[:, 1:], slots, first_rows=firsts[:-1])
        return sampler.output(steps.tokens, steps.counts.clamp_min_(1), steps, batch, rows)
