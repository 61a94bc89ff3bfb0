"""The plug-in beside vLLM's own samplers, under its model runner's sampling and bookkeeping.

Without a GPU, Triton's interpreter runs vLLM's kernels.
"""

import dataclasses
import importlib.util
from importlib import metadata
from types import SimpleNamespace

import ngramops.vllm
import numpy as np
import pytest
import torch

if importlib.util.find_spec("vllm") is None:
    pytest.skip("needs vLLM: run scripts/test engines", allow_module_level=True)

from vllm import SamplingParams
from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.model_states.interface import ModelState
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler
from vllm.v1.worker.gpu.states import RequestState

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
VOCAB, SLOTS, DRAFTS = 24, 6, 3


@pytest.fixture(autouse=True)
def plugged_in(monkeypatch):
    monkeypatch.setattr(ModelState, "custom_sampler", ModelState.custom_sampler)
    monkeypatch.setenv("NGRAMOPS_VLLM", "1")
    ngramops.vllm.register()
    if DEVICE.type == "cpu":
        from vllm.v1.worker.gpu import buffer_utils

        cpu = SimpleNamespace(device_type="cpu", is_confidential_compute=lambda: False)
        monkeypatch.setattr("vllm.platforms.current_platform", cpu)
        monkeypatch.setattr("vllm.utils.torch_utils.PIN_MEMORY", False)
        monkeypatch.setattr(buffer_utils, "is_uva_available", lambda: False)
        monkeypatch.setattr(buffer_utils, "is_pin_memory_available", lambda: False)


class Engine:
    """The runner has no model, so it takes logits for hidden states."""

    def __init__(self, ours, mode="raw_logprobs", **options):
        drafting = SimpleNamespace(
            num_speculative_tokens=DRAFTS,
            draft_sample_method="greedy",
            rejection_sample_method="standard",
            enable_adaptive_verification=False,
            draft_temperature_scale=None,
            fly_entropy_threshold=0.0,
            fly_entropy_top_k=1,
        )
        model = SimpleNamespace(max_logprobs=5)
        config = SimpleNamespace(
            speculative_config=drafting, reasoning_config=None, model_config=model
        )
        self.requests = RequestState(SLOTS, 64, 256, DRAFTS, VOCAB, DEVICE)
        sampler = Sampler(config, SLOTS, VOCAB, DEVICE, self.requests, mode, DRAFTS + 1, **options)
        state = SimpleNamespace(vllm_config=config, device=DEVICE)
        state.compute_sample_logits, state.postprocess_state = torch.clone, lambda *_: None
        self.custom = ours and ModelState.custom_sampler(state, sampler)
        self.runner = runner = object.__new__(GPUModelRunner)
        runner.sampler, runner.rejection_sampler = self.custom or (
            sampler,
            RejectionSampler(sampler, drafting, DEVICE),
        )
        runner.req_states, runner.model_state, runner.is_last_pp_rank = self.requests, state, True
        runner.batch_sharder = runner.masked_token_ids = None
        runner.speculator = SimpleNamespace(draft_logits=None)

    def add(self, name, prompt, params, output=()):
        self.requests.remove_request(name)
        self.requests.add_request(name, len(prompt), [*prompt, *output], 0, 40)
        self.runner.sampler.add_request(self.requests.req_id_to_index[name], params)
        self.requests.apply_staged_writes()
        self.runner.sampler.apply_staged_writes()
        self.history(name)  # It waits, as a step does. vLLM has only two buffers for staged writes.

    def history(self, name):
        slot = self.requests.req_id_to_index[name]
        return self.requests.all_token_ids.gpu[slot, : self.requests.total_len.gpu[slot]].tolist()

    def step(self, drafts, table, prefilling=()):
        """`drafts` has each request's, and a row of logits is the table's for its input token."""
        names, seen = list(drafts), [self.history(name) for name in drafts]
        seen = [h[:-1] if name in prefilling else h for name, h in zip(names, seen, strict=True)]
        inputs = [[h[-1], *drafts[name]] for name, h in zip(names, seen, strict=True)]
        counts, starts = (
            np.array([len(each) for each in inputs]),
            np.array([len(h) - 1 for h in seen]),
        )
        slots = np.int32([self.requests.req_id_to_index[name] for name in names])
        depths, firsts = (
            np.concatenate([np.arange(n) for n in counts]),
            np.int32([0, *counts.cumsum()]),
        )

        def put(values, dtype=torch.int32):
            return torch.tensor(np.array(values), dtype=dtype, device=DEVICE)

        batch = dataclasses.replace(
            InputBatch.make_dummy(len(names), len(depths), InputBuffers(SLOTS, 256, DEVICE)),
            idx_mapping=put(slots),
            idx_mapping_np=slots,
            expanded_idx_mapping=put(slots.repeat(counts)),
            expanded_local_pos=put(depths),
            num_draft_tokens=len(depths) - len(names),
            seq_lens=put(starts + counts),
            seq_lens_cpu_upper_bound=put(starts + counts).cpu(),
            has_prefill=bool(prefilling),
            input_ids=put(np.concatenate(inputs)),
            positions=put(starts.repeat(counts) + depths, torch.int64),
            logits_indices=put(range(len(depths)), torch.int64),
            cu_num_logits=put(firsts),
            cu_num_logits_np=firsts,
        )
        output, sampled, rejected = self.runner.sample(table[batch.input_ids.long()], batch, None)
        self.runner.postprocess_sampled(
            batch.idx_mapping, output.sampled_token_ids, sampled, rejected
        )
        assert output.sampled_token_ids.dtype == torch.int64
        scores = output.logprobs_tensors and output.logprobs_tensors.tolists()
        return sampled.tolist(), rejected.tolist(), scores, firsts


def greedy(bad_words=None, **settings):
    params = SamplingParams(temperature=0, **settings)
    params._bad_words_token_ids = bad_words
    params.update_from_generation_config({}, eos_token_id=3)
    return params


@pytest.fixture
def table(rng):
    logits = rng.normal(size=(VOCAB, VOCAB)) + 2 * (np.arange(VOCAB) < 5)
    return torch.tensor(logits, dtype=torch.float32, device=DEVICE)


@pytest.mark.parametrize("with_stock_request", [False, True])
def test_greedy_requests_get_the_stock_tokens_and_log_probabilities(rng, table, with_stock_request):
    engines = Engine(False), Engine(True)
    requests = {
        "penalties": greedy(repetition_penalty=1.3, frequency_penalty=0.4, presence_penalty=-0.1),
        "lists": greedy([[1, 2], [4], [0, 0]], logit_bias={7: 1.5}, logprobs=2),
        "held": greedy(min_tokens=9, stop_token_ids=[0, 1], ignore_eos=True, logprobs=2),
        "allowed": greedy(allowed_token_ids=[2, 3, 9, 11], frequency_penalty=1),
        "odd": greedy(logprobs=-1 if with_stock_request else None),
    }
    for engine in engines:
        for name, params in requests.items():
            engine.add(name, [5, 1, 6], params)
    assert engines[1].runner.sampler.needs_stock.sum() == with_stock_request
    best, accepted = table.argmax(1).tolist(), 0
    for step in range(9):
        if step == 5:  # As after pre-emption.
            for engine in engines:
                engine.add(
                    "penalties", [5, 1, 6], requests["penalties"], engine.history("penalties")[3:]
                )
        drafts = {name: [] for name in rng.permutation(list(requests))[: 4 if step else 5]}
        for name, own in drafts.items() if step % 2 else ():
            for _ in range(rng.integers(DRAFTS + 1)):
                own.append(best[[*engines[0].history(name), *own][-1]])
        prefilling = ["lists"] if step == 0 else []
        theirs, ours = (engine.step(drafts, table, prefilling) for engine in engines)
        assert ours[:2] == theirs[:2]
        accepted += sum(max(count - 1, 0) for count in ours[0])
        for b, name in enumerate(drafts):
            assert engines[1].history(name) == engines[0].history(name)
            if requests[name].logprobs == 2:
                assert ours[2].cu_num_generated_tokens == theirs[2].cu_num_generated_tokens
                rows = slice(ours[3][b], ours[3][b] + ours[0][b])
                for got, wanted in zip(ours[2][:3], theirs[2][:3], strict=True):
                    np.testing.assert_allclose(got[rows], wanted[rows], atol=2e-4)
    assert accepted > 2


@pytest.mark.parametrize(
    "settings", [dict(top_p=0.7, min_p=0.2), dict(top_k=4, top_p=0.8, min_p=0.05, temperature=0.6)]
)
def test_the_distribution_is_the_stock_one(table, settings):
    distributions = []
    for ours in (False, True):
        engine = Engine(ours, "processed_logprobs")
        for token in range(SLOTS):
            engine.add(str(token), [token], SamplingParams(logprobs=5, **settings))
        _, _, scores, _ = engine.step({str(token): [] for token in range(SLOTS)}, table)
        shares = np.exp(scores.logprobs[:, 1:])
        distributions.append([shares, np.where(shares > 0, scores.logprob_token_ids[:, 1:], -1)])
    np.testing.assert_allclose(distributions[1], distributions[0], atol=2e-4)
    assert (distributions[0][0] == 0).any()


def test_a_seeded_request_is_the_same_with_drafts(table):
    plain, drafting = Engine(True), Engine(True)
    for engine in (plain, drafting):
        engine.add("a", [5], SamplingParams(seed=-7, top_k=8))
    drafting.step({"a": []}, table)
    for _ in range(9):
        plain.step({"a": []}, table)
    for _ in range(2):
        drafting.step({"a": plain.history("a")[len(drafting.history("a")) :][:DRAFTS]}, table)
    assert drafting.history("a") == plain.history("a")


def test_the_profiling_run_needs_no_request(table):
    sampler = Engine(True).runner.sampler
    batch = InputBatch.make_dummy(SLOTS, SLOTS, InputBuffers(SLOTS, 256, DEVICE))
    assert sampler(table[:SLOTS], batch).sampled_token_ids.min() >= 0
    for slot in range(SLOTS):
        sampler.add_request(slot, SamplingParams.for_sampler_warmup())
    sampler.apply_staged_writes()
    assert sampler(table[:SLOTS], batch).sampled_token_ids.shape == (SLOTS, 1)


def test_an_engine_that_needs_more_keeps_its_sampler():
    assert Engine(True, return_sampling_mask=True).custom is None


def test_the_flag_and_the_version_are_checked(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda _: "0.360.1")
    with pytest.raises(RuntimeError, match=r"supports vllm 0\.36\.x, and 0\.360\.1"):
        ngramops.vllm.register()
    monkeypatch.delenv("NGRAMOPS_VLLM")
    ngramops.vllm.register()
