"""The token-level operations of LLM inference, with the same results on the CPU and on CUDA."""

from ngramops._drafts import Tree, Verified, propose_tree, verify_draft
from ngramops._embedding import embedding, ngram_embedding, ngram_ids, update_token_table
from ngramops._hash import NgramHash
from ngramops._masking import (
    Matches,
    StringMatches,
    allow_phrases,
    apply_bitmask,
    apply_penalties,
    ban_phrases,
    ban_repeats,
    ban_strings,
    bias_phrases,
    find_phrases,
    find_strings,
    mask_continuations,
    penalize_repeats,
    propose_draft,
)
from ngramops._params import SamplingParams
from ngramops._sampler import Sampler, Step, Steps
from ngramops._sampling import (
    Sample,
    Scores,
    filter_logits,
    sample,
    sample_with_log_probs,
    score_tokens,
)
from ngramops._settings import (
    Backends,
    backends,
    check_values,
    get_num_threads,
    raise_pending_errors,
    set_num_threads,
)
from ngramops._state import DecodeState, Finished, decay_top_p, record_tokens
from ngramops._tensor_ops import (
    TopK,
    add,
    argmax,
    cast,
    mul_add,
    quantize,
    split_mod,
    split_qkv,
    topk,
)
from ngramops._text import StringSet, Vocabulary
from ngramops._top_p import Segment, TopPPlan, plan_top_p, sample_top_p, top_p_step, top_p_tokens
from ngramops._trie import TokenTrie

__version__ = "0.1.0"

__all__ = [
    "Backends",
    "DecodeState",
    "Finished",
    "Matches",
    "NgramHash",
    "Sample",
    "Sampler",
    "SamplingParams",
    "Scores",
    "Segment",
    "Step",
    "Steps",
    "StringMatches",
    "StringSet",
    "TokenTrie",
    "TopK",
    "TopPPlan",
    "Tree",
    "Verified",
    "Vocabulary",
    "add",
    "allow_phrases",
    "apply_bitmask",
    "apply_penalties",
    "argmax",
    "backends",
    "ban_phrases",
    "ban_repeats",
    "ban_strings",
    "bias_phrases",
    "cast",
    "check_values",
    "decay_top_p",
    "embedding",
    "filter_logits",
    "find_phrases",
    "find_strings",
    "get_num_threads",
    "mask_continuations",
    "mul_add",
    "ngram_embedding",
    "ngram_ids",
    "penalize_repeats",
    "plan_top_p",
    "propose_draft",
    "propose_tree",
    "quantize",
    "raise_pending_errors",
    "record_tokens",
    "sample",
    "sample_top_p",
    "sample_with_log_probs",
    "score_tokens",
    "set_num_threads",
    "split_mod",
    "split_qkv",
    "top_p_step",
    "top_p_tokens",
    "topk",
    "update_token_table",
    "verify_draft",
]

# Pickles name the classes, so their names must not depend on which private module holds them.
for _class in [globals()[name] for name in __all__ if name[0].isupper()]:
    _class.__module__ = __name__
