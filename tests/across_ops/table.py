"""A sample call of every public op, as keyword arguments that hold NumPy arrays.

It imports no framework but NumPy. The arrays of a `DecodeState` go by names such as "state.top_p".
"""

import dataclasses

import ml_dtypes
import ngramops as ng
import numpy as np
from ngramops.compat import paddle, sglang

STATE = tuple(f"state.{field.name}" for field in dataclasses.fields(ng.DecodeState))
FLOAT8 = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
INTEGERS = (np.int8, np.int32, np.int64)


def requests(d, store):
    seq, room, count = d.size(4, 0, 1, 37), d.size(6, 0, 70), d.batch + 2
    layout = d.pick("dense", "ragged", "decode")
    shape = {"dense": (d.batch, seq), "ragged": (d.batch * seq,), "decode": (d.batch,)}[layout]
    counts = d.ints(d.batch, 0, seq)
    return dict(
        tokens=d.tokens(*shape),
        counts={"dense": d.maybe(counts), "ragged": counts, "decode": None}[layout],
        table=d.tokens(count, room + max(seq, 1)),
        rows=d.maybe(d.targets(count) if store else d.ints(d.batch, -1, count - 1)),
        positions=d.ints(d.batch, 0, room) if layout == "decode" else d.int_per_row(0, room),
    )


def hashed(d, store=False):
    store = d.size(store, not store)
    past = requests(d, store)
    if not store and d.size(False, False, True):
        past = dict(past, table=None, positions=None) if past["tokens"].ndim > 1 else past
    return dict(hash=d.hash(), store=store, **past)


def weights(d, rows):
    blocks = d.size(2, 1, 3)
    width, stored = blocks * d.size(4, 0, 1, 7, 32), d.size(d.float, d.float, np.int8, *FLOAT8)
    table = dict(weight=d.numbers((rows, width), stored), first_row=d.size(None, 0, 5, 2**40))
    if stored is not d.float:
        shape = d.pick((1,), (rows,), (rows, blocks))
        table["scales"] = d.numbers(shape, d.pick(d.float, ml_dtypes.float8_e8m0fnu))
        table["dtype"] = d.pick(None, "float32", "float16", "bfloat16")
    return table


def fused(d):
    arguments = hashed(d)
    return arguments | weights(d, arguments["hash"].num_rows)


def history(d):
    length, rows = d.size(12, 0, 1, 33, 300, 1100), d.maybe(d.ints(d.batch, -1, d.batch))
    return dict(
        history=d.tokens(d.batch + (rows is not None), length),
        rows=rows,
        starts=d.int_per_row(0, length // 4),
        ends=d.maybe(d.int_per_row(length // 4, length)),
    )


def logits(d):
    return dict(logits=d.reals((d.batch, d.vocab)))


def edit(d, **more):
    return logits(d) | history(d) | more


def phrases(d):
    return dict(trie=d.trie(), groups=d.int_per_row(d.size(0, -1), d.size(1, 2)))


def strings(d):
    return dict(strings=d.strings(), groups=d.int_per_row(d.size(0, -1), d.size(1, 2)))


def dry(d):
    return edit(
        d,
        multiplier=d.real_per_row(0.5, 2),
        base=d.real_per_row(1, 3),
        allowed_length=d.int_per_row(1, 2),
        window=d.int_per_row(0, 40),
        breakers=d.maybe(d.tokens(1)),
    )


def bitmask(d):
    words = d.size(-(-d.vocab // 32), 0, d.vocab // 64, d.vocab // 32 + 2)
    masks = d.ints((d.batch + 1, words), -(2**31), 2**31 - 1, np.int32)
    return logits(d) | dict(bitmask=masks, rows=d.maybe(d.ints(d.batch, -1, d.batch)))


def scores(d):
    return logits(d) | dict(
        tokens=d.ints(d.size((d.batch, 2), d.batch, (d.batch, 0)), -1, d.vocab - 1),
        top=d.size(3, 0, 1, 20, 256),
        temperature=d.real_per_row(0, 2),
    )


def filters(d):
    return logits(d) | dict(
        temperature=d.real_per_row(0, 2),
        top_k=d.int_per_row(0, d.size(20, 0, d.vocab + 1)),
        top_p=d.real_per_row(d.size(0.7, 0), 1),
        min_p=d.real_per_row(0, d.size(0.01, 0, 1)),
        top_n_sigma=d.real_per_row(-1, d.size(4, 0, 1)),
    )


def verification(d):
    n = d.size(2, 0, 7)
    arguments = filters(d) | dict(seed=d.int_per_row(0, 99), offset=d.int_per_row(0, 99))
    arguments |= dict(logits=d.reals((d.batch, n + 1, d.vocab)), drafts=d.tokens(d.batch, n))
    if d.pick(False, True):
        arguments["draft_probs"] = d.reals((d.batch, n, d.vocab), 0, 1)
    else:
        arguments["parents"] = d.ints((d.batch, n), 0, 0)
    if d.size(False, True):
        arguments["logits"] = d.reals((d.batch + n, d.vocab))
        arguments["first_rows"] = d.ints(d.batch, -1, d.batch)
    return arguments


def draw(d, offset=True):
    if d.pick(True, False):
        return dict(uniform=d.real_per_row(0, 1))
    later = dict(offset=d.int_per_row(0, 99), substream=d.pick(0, 7)) if offset else {}
    return dict(seed=d.int_per_row(0, 99), **later)


def probs(d):
    return dict(probs=d.reals((d.batch, d.vocab), 0, d.size(0.1, 1e-9, 2)))


def nucleus(d):
    return probs(d) | dict(top_p=d.real_per_row(0, 1), top_k=d.int_per_row(0, d.vocab))


def workspace(d):
    return dict(workspace=d.maybe(np.zeros(ng.plan_top_p(d.batch, d.vocab).total_bytes, np.uint8)))


def route(d, method):
    method = d.size(method, "select", "sort")
    scratch = workspace(d) if method == "sort" else {}
    return dict(boundary=d.pick("keep", "clip"), method=method, **scratch)


def state(d, **more):
    count, length = d.batch + 2, d.size(6, 1, 40)
    shares = ("top_p", "initial_top_p", "decay", "top_p_min")
    fields = dict(
        tokens=d.tokens(count, length),
        log_probs=d.reals((count, length), dtype=np.float32),
        end_tokens=d.tokens(count, 2),
        lengths=d.ints(count, 0, length - 1),
        max_lengths=d.ints(count, 1, length),
        cum_log_probs=d.reals(count, dtype=np.float32),
        skip=(d.rng.random(count) < 0.1).astype(d.size(bool, np.uint8)),
        top_k=d.ints(count, 0, 9),
        reset_tokens=d.tokens(count),
        request_counts=d.ints(count, 0, 3),
        finished=d.rng.choice(np.array([0] * 16 + [1, 255], np.uint8), count),
        **{name: d.reals(count, 0, 1, np.float32) for name in shares},
    )
    return more | {f"state.{k}": v for k, v in fields.items()} | dict(slots=d.targets(count))


def settings(d):
    shares = {name: d.maybe(d.real_per_row(0, 1)) for name in ("top_p", "decay", "top_p_min")}
    counts = ("top_k", "skip", "max_length", "reset_token")
    ends = d.size(d.tokens(d.batch, 2), d.int_per_row(-1, 4), None)
    return state(d, end_tokens=ends, **shares, **{k: d.maybe(d.int_per_row(0, 1)) for k in counts})


def step(d, method="select"):
    way = route(d, method)
    if way["method"] == "sort":
        way["kept"] = d.maybe(d.tokens(d.batch, d.vocab))
    return state(d, **probs(d), **way, **draw(d, False), record=d.size(True, d.int_per_row(0, 1)))


def operand(d, *dtypes, width=None):
    leading = d.size((d.batch,), (), (2, d.batch), (d.batch, 1, 2))
    return d.numbers((*leading, d.vocab if width is None else width), d.size(d.float, *dtypes))


def add(d):
    a = operand(d, *INTEGERS)
    return dict(a=a, b=d.numbers(a.shape, a.dtype))


def mul_add(d):
    x = operand(d, *INTEGERS)
    scale, bias = (d.numbers(d.size(d.vocab, 1, x.size), x.dtype) for _ in range(2))
    return dict(x=x, scale=scale, bias=bias)


def cast(d):
    names = [np.dtype(each).name for each in (np.float16, np.float32, d.float, *FLOAT8, *INTEGERS)]
    return dict(x=operand(d, *FLOAT8, *INTEGERS), dtype=d.size(*names))


def quantize(d):
    d.loose = d.size(False, True)
    return dict(x=operand(d), scale=d.size(0.9, 1e-44, 1e38), gelu=d.loose)


def split_mod(d):
    n = d.size(2, 1, 3, 5, 11)
    return dict(x=operand(d, *INTEGERS, width=d.vocab // n * n), n=n)


def split_qkv(d):
    kv_size = d.vocab // d.size(4, 2, 100)
    return dict(qkv=operand(d, *INTEGERS), q_size=d.vocab - 2 * kv_size, kv_size=kv_size)


def topk(d):
    k = min(d.size(5, 0, 1, 50, 300, 2000), d.vocab)
    return dict(x=operand(d), k=k, order=d.pick("value", "position"))


def sglang_table(d, rows):
    return dict(
        ne_token_table=d.tokens(d.batch + 2, 12),
        row_indices=rows,
        column_starts=d.ints(d.batch, 0, 8),
    )


def sglang_ids(d, ragged):
    n, k, total = d.size(3, 2, 16), d.size(2, 1), d.batch * (3 if ragged else 1)
    arguments = sglang_table(d, d.ints(d.batch, 0, d.batch + 1)) | dict(
        ne_n=n,
        ne_k=k,
        ne_weights=d.ints((n - 1, k, n), 1, 99, np.int32),
        ne_mods=d.ints((n - 1, k), 50, 99, np.int32),
        exclusive_ne_embedder_size_sums=d.ints((n - 1) * k + 1, 0, 999, np.int32),
        n_gram_ids=d.tokens(total, (n - 1) * k),
        eos_token_id=2,
    )
    if ragged:
        sums = d.ints(d.batch + 1, 0, 0) + np.arange(d.batch + 1, dtype=np.int32) * 3
        arguments |= dict(tokens=d.tokens(total), exclusive_req_len_sums=sums)
    return arguments


def sglang_update(d, each, **more):
    return dict(tokens=d.tokens(d.batch * each), **sglang_table(d, d.targets(d.batch + 2)), **more)


def configure(state, **arguments):
    return state.configure(**arguments)


def reset(state, **arguments):
    return state.reset(**arguments)


def create(**arguments):
    made = ng.DecodeState.create(**arguments)
    return tuple([getattr(made, name[6:]) for name in STATE])


STOP_LIST = np.array([[0, 1, 2], [1, 3, -1], [2, 0, 39], [3, 3, 3], [4, 7, -1]])


def ngram_mask(**arguments):
    return paddle.ngram_mask(STOP_LIST, **arguments)


# Each name starts with what the op calls itself in its errors.
TABLE = {
    "ngram_ids": (ng.ngram_ids, hashed),
    "ngram_ids-store": (ng.ngram_ids, lambda d: hashed(d, True)),
    "ngram_embedding": (ng.ngram_embedding, fused),
    "update_token_table": (ng.update_token_table, lambda d: requests(d, True)),
    "embedding": (ng.embedding, lambda d: dict(ids=d.ints((d.batch, 2), -1, 8), **weights(d, 9))),
    "mask_continuations": (
        ng.mask_continuations,
        lambda d: edit(d, **phrases(d), reverse=d.pick(False, True), fill=d.pick(-np.inf, -7.5)),
    ),
    "ban_phrases": (ng.ban_phrases, lambda d: edit(d, **phrases(d))),
    "bias_phrases": (ng.bias_phrases, lambda d: edit(d, **phrases(d))),
    "allow_phrases": (ng.allow_phrases, lambda d: edit(d, **phrases(d), end_token=d.vocab // 2)),
    "ban_repeats": (
        ng.ban_repeats,
        lambda d: edit(
            d, n=d.int_per_row(1, 2), window=d.int_per_row(0, 20), exempt=d.maybe(d.tokens(1))
        ),
    ),
    "apply_penalties": (
        ng.apply_penalties,
        lambda d: edit(
            d,
            **{name: d.real_per_row(0.5, 2) for name in ("repetition", "presence", "frequency")},
            output_starts=d.int_per_row(0, 5),
        ),
    ),
    "penalize_repeats": (ng.penalize_repeats, dry),
    "ban_strings": (ng.ban_strings, lambda d: edit(d, **strings(d))),
    "find_strings": (
        ng.find_strings,
        lambda d: dict(**history(d), **strings(d), since=d.int_per_row(0, 5)),
    ),
    "apply_bitmask": (ng.apply_bitmask, bitmask),
    "find_phrases": (
        ng.find_phrases,
        lambda d: dict(**history(d), **phrases(d), since=d.int_per_row(0, 5)),
    ),
    "propose_draft": (
        ng.propose_draft,
        lambda d: dict(
            **history(d),
            count=d.size(3, 0, 40),
            max_n=d.size(4, 2, 2**40),
            min_n=d.size(1, 2),
            latest=d.pick(True, False),
            end_token=d.maybe(4),
        ),
    ),
    "propose_tree": (
        ng.propose_tree,
        lambda d: dict(
            **history(d),
            count=d.size(3, 0, 255),
            max_n=d.size(4, 2, 64),
            min_n=d.size(1, 2),
            fill=d.pick(True, False),
            end_token=d.maybe(4),
        ),
    ),
    "verify_draft": (ng.verify_draft, verification),
    "sample": (ng.sample, lambda d: filters(d) | draw(d)),
    "sample_with_log_probs": (ng.sample_with_log_probs, lambda d: filters(d) | draw(d)),
    "score_tokens": (ng.score_tokens, scores),
    "filter_logits": (ng.filter_logits, filters),
    "sample_top_p": (ng.sample_top_p, lambda d: nucleus(d) | route(d, "select") | draw(d)),
    "sample_top_p-sort": (ng.sample_top_p, lambda d: nucleus(d) | dict(method="sort") | draw(d)),
    "top_p_tokens": (ng.top_p_tokens, lambda d: nucleus(d) | (workspace(d) if d.wild else {})),
    "top_p_step": (ng.top_p_step, step),
    "top_p_step-sort": (ng.top_p_step, lambda d: step(d, "sort")),
    "record_tokens": (
        ng.record_tokens,
        lambda d: state(
            d, tokens=d.tokens(d.batch), log_probs=d.maybe(d.reals(d.batch, dtype=np.float32))
        ),
    ),
    "decay_top_p": (ng.decay_top_p, lambda d: state(d, tokens=d.tokens(d.batch))),
    "DecodeState.configure": (configure, settings),
    "DecodeState.reset": (reset, state),
    "DecodeState.create": (create, lambda d: dict(like=d.tokens(1), slots=d.batch, max_len=5)),
    "add": (ng.add, add),
    "mul_add": (ng.mul_add, mul_add),
    "cast": (ng.cast, cast),
    "quantize": (ng.quantize, quantize),
    "split_mod": (ng.split_mod, split_mod),
    "split_qkv": (ng.split_qkv, split_qkv),
    "argmax": (ng.argmax, lambda d: dict(x=operand(d))),
    "topk": (ng.topk, topk),
    "compute_n_gram_ids": (sglang.compute_n_gram_ids, lambda d: sglang_ids(d, True)),
    "compute_n_gram_ids_decode": (sglang.compute_n_gram_ids_decode, lambda d: sglang_ids(d, False)),
    "update_token_table-sglang": (
        sglang.update_token_table,
        lambda d: sglang_update(
            d, 3, req_lens=d.ints(d.batch, 0, 3), ignore_tokens=d.maybe(d.tokens(2))
        ),
    ),
    "update_token_table_decode": (sglang.update_token_table_decode, lambda d: sglang_update(d, 1)),
    "mask_continuations-paddle": (
        ngram_mask,
        lambda d: dict(
            **logits(d), input_sequences=d.tokens(d.batch, 5), reverse=d.pick(True, False)
        ),
    ),
}
