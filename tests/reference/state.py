"""The decoding state, one slot at a time, over a dict of NumPy arrays."""

import numpy as np
from reference.sampling import Nucleus

END, LENGTH, ERROR = 1, 4, 16


def new_state(slots, max_len, max_end_tokens=1):
    integers = {"lengths": 0, "max_lengths": max_len, "top_k": 0, "reset_tokens": -1}
    integers["request_counts"] = 0
    floats = {"cum_log_probs": 0, "top_p": 1, "initial_top_p": 1, "decay": 1, "top_p_min": 1e-6}
    return {
        "tokens": np.full((slots, max_len), -1, np.int32),
        "log_probs": np.zeros((slots, max_len), np.float32),
        "end_tokens": np.full((slots, max_end_tokens), -1, np.int32),
        "skip": np.zeros(slots, bool),
        "finished": np.zeros(slots, np.uint8),
        **{name: np.full(slots, value, np.int32) for name, value in integers.items()},
        **{name: np.full(slots, value, np.float32) for name, value in floats.items()},
    }


def is_live(state, slot):
    return slot >= 0 and not state["finished"][slot] and not state["skip"][slot]


def is_full(state, slot):
    return state["lengths"][slot] >= state["max_lengths"][slot]


def record(state, slot, token, log_prob=0):
    if not is_live(state, slot):
        return
    if is_full(state, slot) or token < 0:
        state["finished"][slot] = LENGTH if is_full(state, slot) else ERROR
        return
    column = state["lengths"][slot]
    state["tokens"][slot, column], state["log_probs"][slot, column] = token, log_prob
    state["cum_log_probs"][slot] += np.float32(log_prob)
    if token in state["end_tokens"][slot]:
        state["finished"][slot] = END
        return
    state["lengths"][slot] += 1
    if column + 1 >= min(state["max_lengths"][slot], state["tokens"].shape[1]):
        state["finished"][slot] = LENGTH


def decay(state, slot, token):
    if slot < 0 or token < 0:
        return
    decayed = max(state["top_p"][slot] * state["decay"][slot], state["top_p_min"][slot])
    resets = token == state["reset_tokens"][slot]
    state["top_p"][slot] = state["initial_top_p"][slot] if resets else decayed


def step(state, slot, row, u, boundary="keep", records=True):
    """The token, and the listed nucleus."""
    if not is_live(state, slot) or is_full(state, slot):
        if records:
            record(state, slot, -1)
        return -1, np.full(len(row), -1)
    nucleus = Nucleus(row, state["top_p"][slot], state["top_k"][slot])
    token = nucleus.draw(u, boundary)
    if records:
        record(state, slot, token, np.log(float(row[token])) if token >= 0 else 0)
        decay(state, slot, token)
    return token, nucleus.listed(len(row))
