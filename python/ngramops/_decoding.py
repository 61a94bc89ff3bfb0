"""transformers' own decoding loops, with a `Sampler` in place of their logits processors."""

import copy
import logging
import weakref
from typing import Any

import torch
import transformers as stock
from transformers.generation import GenerationMode

import ngramops
from ngramops import Finished, SamplingParams, StringSet, TokenTrie, Vocabulary
from ngramops._arrays import Array
from ngramops._generate import token_ids

_log = logging.getLogger("ngramops")
_PADDING = -2
"""Outside the vocabulary, so it has no logit to penalise. A sampler would drop a trailing -1."""
_vocabularies: "weakref.WeakKeyDictionary[Any, Vocabulary]" = weakref.WeakKeyDictionary()


class _Draws(stock.LogitsProcessor):  # type: ignore[misc]
    """Draws each row's token and makes its score infinite, so that a greedy loop takes it."""

    def __init__(self, prompts: Array, config: Any) -> None:
        self._prompts, self._config = prompts, config
        self._settings: dict[str, Any] = {"temperature": float(bool(config.do_sample))}
        self._settings |= {"seed": None if config.do_sample else 0, "bad_words_span_prompt": True}
        self._suppressed: list[int] = []
        self._first: list[Any] = []
        self.sampler: ngramops.Sampler | None = None

    def take_over(self, processor: Any) -> bool:
        """Returns whether it can. The stock order of those that it can is the sampler's."""
        settings, start = self._settings, self._prompts.shape[1]
        match type(processor):
            case stock.SequenceBiasLogitsProcessor:
                biases = processor.sequence_bias
                trie = TokenTrie(list(biases), values=list(biases.values()))
                self._first.append(lambda ids, scores: ngramops.bias_phrases(scores, trie, ids))
            case stock.RepetitionPenaltyLogitsProcessor:
                settings["repetition_penalty"] = processor.penalty
                if (padding := processor.prompt_ignore_length) is not None:
                    columns = torch.arange(start, device=self._prompts.device)
                    ignored = columns < torch.as_tensor(padding).to(columns).reshape(-1, 1)
                    self._prompts = self._prompts.masked_fill(ignored, _PADDING)
            case stock.NoRepeatNGramLogitsProcessor:
                settings["no_repeat_ngram_size"] = processor.ngram_size
            case stock.NoBadWordsLogitsProcessor:
                settings["bad_words_ids"] = list(processor.sequence_bias)
            case stock.MinLengthLogitsProcessor:
                settings["min_tokens"] = max(processor.min_length - start, 0)
            case stock.MinNewTokensLengthLogitsProcessor:
                settings["min_tokens"] = processor.min_new_tokens
            case stock.SuppressTokensLogitsProcessor:
                self._suppressed = processor.suppress_tokens.tolist()
            case stock.SuppressTokensAtBeginLogitsProcessor:
                self._first.append(processor)
            case stock.TemperatureLogitsWarper:
                settings["temperature"] = processor.temperature
            case stock.TopKLogitsWarper:
                settings["top_k"] = processor.top_k
            case stock.TopPLogitsWarper:
                settings["top_p"] = processor.top_p
            case stock.MinPLogitsWarper:
                settings["min_p"] = processor.min_p
            case _:
                return False
        return True

    def _start(self, scores: Array) -> ngramops.Sampler:
        (rows, vocab), config = scores.shape, self._config
        ends = [token for token in token_ids(config.eos_token_id) if 0 <= token < vocab]
        banned = {token: -torch.inf for token in self._suppressed if 0 <= token < vocab}
        params = SamplingParams(**self._settings, logit_bias=banned)
        listed = sum(len(list(word)) + 4 for word in params.bad_words_ids) + len(banned)
        sampler = ngramops.Sampler(
            rows,
            vocab,
            config.max_length + (config.prompt_lookup_num_tokens or 0) + 2,
            like=scores,
            eos_token_ids=ends,
            max_logprobs=0,
            pool_bytes=rows * (4 * listed + 24 * len(ends) + 128),
        )
        for row, prompt in enumerate(self._prompts):
            sampler.add(row, prompt, params)
        return sampler

    def __call__(self, input_ids: Array, scores: Array) -> Array:
        self.sampler = sampler = self.sampler or self._start(scores)
        edited, slots, length = scores, None, input_ids.shape[1]
        for processor in self._first:
            edited = processor(input_ids, edited)
        if self._config.prompt_lookup_num_tokens and length > self._prompts.shape[1]:
            # The loop calls this for each draft, also past one that was not drawn.
            drawn = sampler.tokens[:, length - 1] == input_ids[:, -1]
            slots = (drawn & (sampler.lengths == length)).int() - 1
        tokens = sampler.step(edited, slots).tokens.clamp_min_(0).long()[:, None]
        mark = scores.scatter if self._config.output_logits else scores.scatter_
        return mark(1, tokens, torch.inf)


class _StopStrings(stock.StoppingCriteria):  # type: ignore[misc]
    def __init__(self, strings: StringSet) -> None:
        self._strings, self._seen = strings, 0

    def start_at(self, length: int) -> None:
        self._seen = length

    def __call__(self, input_ids: Array, scores: Any = None, **kwargs: Any) -> Array:
        since, self._seen = self._seen, input_ids.shape[1]
        return ngramops.find_strings(self._strings, input_ids, since=since).ends >= 0

    def before_a_stop(self, candidates: Array) -> Array:
        """One row, less its drafts from the first that would complete a string."""
        end = int(ngramops.find_strings(self._strings, candidates, since=self._seen).ends)
        return candidates if end < 0 else candidates[:, : end - 1]


def _stop_criterion(tokenizer: Any, strings: str | list[str]) -> Any:
    """As in the stock one, a special token's text is its name."""
    if len(_vocabularies.get(tokenizer, ())) != len(tokenizer):
        try:
            pieces = list(Vocabulary.from_tokenizer(tokenizer))
        except ValueError:
            return stock.StopStringCriteria(tokenizer, strings)
        for token, added in tokenizer.added_tokens_decoder.items():
            pieces[token] = pieces[token] or added.content.encode()
        _vocabularies[tokenizer] = Vocabulary(pieces)
    listed = [strings] if isinstance(strings, str) else strings
    return _StopStrings(StringSet(_vocabularies[tokenizer], listed))


class _WithOwnDrafts:
    """A model whose drafter does not try its drafts on `_Draws`, which would draw, and ends them
    before a stop string, because the loop keeps all that it accepts."""

    def __init__(self, model: Any, stops: Any) -> None:
        self._model, self._stops = model, stops

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, **inputs: Any) -> Any:
        return self._model(**inputs)

    def _get_candidate_generator(self, **arguments: Any) -> Any:
        if any(isinstance(each, _Draws) for each in arguments["logits_processor"]):
            arguments["logits_processor"] = None
        drafter = self._model._get_candidate_generator(**arguments)
        propose = drafter.get_candidates

        def propose_before_a_stop(*given: Any, **named: Any) -> tuple[Array, None]:
            return self._stops.before_a_stop(propose(*given, **named)[0]), None

        if isinstance(self._stops, _StopStrings):
            drafter.get_candidates = propose_before_a_stop
        return drafter


def _needs_stock(model: Any, config: Any, arguments: dict[str, Any]) -> bool:
    mode = config.get_generation_mode(arguments.get("assistant_model"))
    looks_up = mode == GenerationMode.ASSISTED_GENERATION and config.prompt_lookup_num_tokens
    others = ("assistant_model", "custom_generate", "logits_processor")
    return bool(
        not (mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE) or looks_up)
        or any(arguments.get(name) for name in others)
        or config.assistant_early_exit
        or config.token_healing
        or config.cache_implementation == "paged"
        or (config.output_scores and config.return_dict_in_generate)
        or (config.stop_strings and arguments.get("tokenizer") is None)
        or model.device.type not in ("cpu", "cuda")
    )


def generate(
    model: Any, inputs: Array | None = None, generation_config: Any = None, **arguments: Any
) -> Any:
    """As `model.generate(inputs, generation_config, **arguments)`, with a `Sampler` for the tokens.

    Greedy output is the same, and sampled output follows `set_seed`. A call that needs something
    that a sampler lacks, such as beams or your own logits processors, runs the stock code.
    """
    is_usual = getattr(model.generate, "__func__", None) is stock.GenerationMixin.generate
    config = is_usual and model._prepare_generation_config(generation_config, **arguments)[0]
    if not config or _needs_stock(model, config, arguments):
        _log.info("generate: this call runs transformers' own sampler")
        return model.generate(inputs, generation_config=generation_config, **arguments)
    # A custom loop is not given these.
    given = model._extract_generation_mode_kwargs(
        None, dict(arguments), arguments.get("synced_gpus"), None, arguments.get("streamer")
    )
    options = {name: given[name] for name in ("synced_gpus", "streamer") if name in given}
    stops = config.stop_strings and _stop_criterion(given["tokenizer"], config.stop_strings)

    def decode(
        model: Any,
        input_ids: Array,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        if isinstance(stops, _StopStrings):
            stops.start_at(input_ids.shape[1])
        stopping_criteria.extend([stops] if stops else [])
        draws = _Draws(input_ids, generation_config)
        if not all(draws.take_over(processor) for processor in logits_processor):
            _log.info("generate: this call runs transformers' own sampler")
        elif logits_processor or generation_config.do_sample:
            logits_processor = stock.LogitsProcessorList([draws])
            generation_config = copy.copy(generation_config)
            generation_config.do_sample = False
        loop = "_assisted_decoding" if config.prompt_lookup_num_tokens else "_sample"
        result = getattr(type(model), loop)(
            _WithOwnDrafts(model, stops),
            input_ids,
            logits_processor,
            stopping_criteria,
            generation_config,
            **options,
            **model_kwargs,
        )
        if draws.sampler and (draws.sampler.finished == Finished.ERROR).any():
            raise RuntimeError("generate: a row of logits held a NaN, or every token was banned")
        return result

    arguments |= {"stop_strings": None} if stops else {}
    return model.generate(inputs, generation_config, custom_generate=decode, **arguments)
