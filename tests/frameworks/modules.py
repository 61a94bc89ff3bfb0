"""Modules that hold a trie or a hash, for the tests of torch's tracers."""

import ngramops
import torch


class Ban(torch.nn.Module):
    def __init__(self, token):
        super().__init__()
        self.trie = ngramops.TokenTrie([[token]])

    def forward(self, logits):
        history = logits.new_zeros((1, 1), dtype=torch.int32)
        return ngramops.ban_phrases(logits, self.trie, history)


class Ids(torch.nn.Module):
    def __init__(self, modulus):
        super().__init__()
        self.hash = ngramops.NgramHash([1], [[1]], [modulus])

    def forward(self, tokens):
        return ngramops.ngram_ids(self.hash, tokens)
