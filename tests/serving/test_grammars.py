"""Masks from the real grammar engines."""

import json

import ngramops
import numpy as np
import pytest
import torch
from guards import assert_same
from ngramops import Finished
from serving.helpers import Server

PIECES = [b"<eos>", *(bytes([byte]) for byte in range(256)), b'{"', b'":', b"true", b"false"]
PADDED = len(PIECES) + 59
FIELDS = {"n": {"enum": [7, 42, 100]}, "ok": {"type": "boolean"}}
SCHEMA = {
    "type": "object",
    "properties": FIELDS,
    "required": list(FIELDS),
    "additionalProperties": False,
}


def with_xgrammar():
    """Functions that give the next mask, take a token, and apply a mask in the engine's own way."""
    xgrammar = pytest.importorskip("xgrammar")
    info = xgrammar.TokenizerInfo(PIECES, stop_token_ids=[0])
    grammar = xgrammar.GrammarCompiler(info).compile_json_schema(SCHEMA, any_whitespace=False)
    matcher, mask = (
        xgrammar.GrammarMatcher(grammar),
        xgrammar.allocate_token_bitmask(1, len(PIECES)),
    )

    def fill():
        matcher.fill_next_token_bitmask(mask)
        return mask.numpy()

    def apply(logits):
        xgrammar.apply_token_bitmask_inplace(torch.from_numpy(logits), mask)

    return fill, matcher.accept_token, apply


class Bytes:
    eos_token_id, bos_token_id, tokens, special_token_ids = 0, None, PIECES, (0,)

    def __call__(self, text):
        return [byte + 1 for byte in (text.encode() if isinstance(text, str) else text)]


def with_llguidance():
    llguidance, masks = pytest.importorskip("llguidance"), pytest.importorskip("llguidance.numpy")
    tokenizer = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Bytes()))
    grammar = llguidance.LLMatcher.grammar_from_json_schema(SCHEMA, {"whitespace_flexible": False})
    matcher = llguidance.LLMatcher(tokenizer, grammar)
    mask = masks.allocate_token_bitmask(1, len(PIECES))

    def fill():
        masks.fill_next_token_bitmask(matcher, mask)
        return mask

    return fill, matcher.consume_token, lambda x: masks.apply_token_bitmask_inplace(x, mask)


@pytest.mark.parametrize("engine", [with_xgrammar, with_llguidance])
def test_random_logits_follow_the_schema(device, rng, engine):
    server, answers = Server(device, 1, PADDED, 64, eos_token_ids=[0]), set()
    for seed in range(10):
        fill, accept, apply = engine()
        server.add(0, seed=seed, repetition_penalty=1.2, min_tokens=60)
        while not server.sampler.finished[0]:
            logits, mask = rng.normal(size=(1, PADDED)).astype(np.float32), fill()
            masked = device.run(ngramops.apply_bitmask, logits, mask)
            assert accept(int(server.step(logits, bitmask=mask).tokens[0]))
            expected = logits[:, : len(PIECES)].copy()
            apply(expected)
            assert_same(masked[:, : len(PIECES)], expected)
        assert server.sampler.finished[0] == Finished.END
        answer = json.loads(b"".join(PIECES[token] for token in server.history(0)[:-1]))
        assert answer.keys() == FIELDS.keys()
        answers.add((answer["n"], answer["ok"]))
    assert len(answers) > 1 and answers <= {(n, ok) for n in (7, 42, 100) for ok in (True, False)}
