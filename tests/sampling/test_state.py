"""`DecodeState` and the ops over it."""

import pickle
from pathlib import Path

import ml_dtypes
import ngramops
import numpy as np
import pytest
from devices import FLOATS
from guards import Guarded, assert_same
from ngramops import DecodeState, Finished
from reference import state as reference
from reference.sampling import seeded_uniform

pytestmark = [pytest.mark.selection]

METHODS = ["select", "sort"]
SLOTS, MAX_LEN, VOCAB = 24, 6, 12


class Mirror:
    """A state on a device, in strided buffers between guards, beside the oracle's arrays."""

    def __init__(self, device, expected):
        self.expected = expected
        self.buffers = {
            name: Guarded.holding(device, array.reshape(len(array), -1), shift=1, pad=1)
            for name, array in expected.items()
        }
        views = {
            name: self.buffers[name].view.view(array.shape) for name, array in expected.items()
        }
        self.state = DecodeState(**views)

    def check(self):
        for name, expected in self.expected.items():
            actual = self.buffers[name].read().reshape(expected.shape)
            if name.endswith("log_probs"):
                np.testing.assert_allclose(actual, expected, 1e-6, 1e-6, err_msg=name)
            else:
                assert_same(actual, expected, name)


def busy_state(rng, integers=np.int32):
    """Slots in every condition, of which the first three are live."""
    state = reference.new_state(SLOTS, MAX_LEN, 2)
    for name in "top_p", "initial_top_p", "decay":
        state[name][:] = rng.choice([0.3, 0.8, 0.95, 1], SLOTS)
    state["top_p_min"][:] = rng.choice([0, 0.5], SLOTS)
    state["cum_log_probs"][:] = -rng.random(SLOTS)
    for name in "end_tokens", "reset_tokens":
        state[name][:] = rng.integers(-VOCAB // 2, VOCAB, state[name].shape).clip(-1)
    for name, high in ("lengths", 3), ("max_lengths", 3 * MAX_LEN), ("top_k", 6):
        state[name][:] = rng.integers(0, high, SLOTS)
    state["request_counts"][:] = rng.integers(0, 3, SLOTS)
    state["max_lengths"][:3] += 3
    state["finished"][3:8] = list(Finished)
    state["skip"][8] = True
    return {k: v.astype(integers) if v.dtype == np.int32 else v for k, v in state.items()}


def some_slots(rng, dtype=np.int32):
    return rng.permutation(np.arange(-3, SLOTS, dtype=dtype))[:20]


def test_a_new_state(device):
    like = device.put(np.zeros(1, ml_dtypes.bfloat16))
    state = DecodeState.create(300, 5, like=like, max_end_tokens=7)
    for name, expected in reference.new_state(300, 5, 7).items():
        assert getattr(state, name).device == like.device
        assert_same(device.get(getattr(state, name)), expected, name)


@pytest.mark.parametrize("method", METHODS)
def test_tensorrt_llms_results(device, golden, method):
    case = golden("top_p")
    start = reference.new_state(*case["tokens_after"].shape)
    start["tokens"][:] = -7
    start["end_tokens"][:, 0] = case["end_tokens"]
    start |= {
        name: case[name] for name in ("top_p", "finished", "skip", "lengths", "cum_log_probs")
    }
    mirror = Mirror(device, start)
    slots = case["slots"]
    live = np.array([reference.is_live(start, slot) for slot in slots])
    kept = device.put(np.zeros_like(case["selected"])) if method == "sort" else None

    way = {"boundary": "clip", "method": method, "kept": kept, "uniform": case["uniform"][slots]}
    tokens = device.run(ngramops.top_p_step, case["probs"], mirror.state, slots, **way)
    stored = case["tokens_after"][slots, case["lengths"][slots]]
    assert tokens.tolist() == np.where(live, stored, -1).tolist()
    mirror.expected |= {k.removesuffix("_after"): v for k, v in case.items() if "_after" in k}
    mirror.check()
    listed = device.run(ngramops.top_p_tokens, case["probs"], case["top_p"][slots])
    assert_same(listed[live], case["selected"][live])
    if kept is not None:
        assert_same(device.get(kept), np.where(live[:, None], listed, -1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("boundary", [pytest.param("keep", marks=pytest.mark.barriers), "clip"])
@pytest.mark.parametrize(
    ("dtype", "integers", "seeds"),
    list(zip(FLOATS, [np.int32, np.int64, np.int32], ["one", "one", "each"], strict=True)),
)
def test_steps_follow_the_oracle(device, rng, method, boundary, dtype, integers, seeds):
    mirror = Mirror(device, busy_state(rng, integers))
    for _ in range(8):
        slots = some_slots(rng, integers)
        probs = (rng.integers(0, 5, (len(slots), VOCAB)) / 24).astype(dtype)
        probs[rng.random(len(slots)) < 0.05] = np.nan
        records = rng.random(len(slots)) < 0.8
        seed = 5 if seeds == "one" else rng.integers(0, 2**62, len(slots))
        kept = Guarded(device, probs.shape, integers, pad=1) if method == "sort" else None
        way = {"boundary": boundary, "method": method, "kept": kept and kept.view, "seed": seed}
        tokens = device.run(ngramops.top_p_step, probs, mirror.state, slots, record=records, **way)

        expected = []
        for b, slot in enumerate(slots):
            key, place = (seed, max(slot, 0)) if seeds == "one" else (seed[b], 0)
            request = int(mirror.expected["request_counts"][slot]) if seeds == "one" else 0
            u = seeded_uniform(key, mirror.expected["lengths"][slot], place, request)
            expected.append(
                reference.step(mirror.expected, slot, probs[b], u, boundary, records[b])
            )
        assert tokens.tolist() == [token for token, _ in expected]
        assert kept is None or kept.read().tolist() == [ids.tolist() for _, ids in expected]
        mirror.check()
    newly_finished = set(mirror.expected["finished"][9:].tolist())
    assert newly_finished >= {Finished.END, Finished.LENGTH}


@pytest.mark.parametrize("with_log_probs", [False, True])
def test_recording_and_decay_follow_the_oracle(device, rng, with_log_probs):
    mirror = Mirror(device, busy_state(rng))
    mirror.expected["log_probs"][:] = -9
    mirror.state.log_probs.fill_(-9)
    for step in range(10):
        slots = some_slots(rng) if step % 2 else np.arange(20)
        given = device.put(slots) if step % 2 else None
        tokens = rng.integers(-1, 2 * VOCAB, len(slots))
        log_probs = -rng.random(len(slots), np.float32) if with_log_probs else None
        ngramops.record_tokens(mirror.state, device.put(tokens), device.put(log_probs), given)
        ngramops.decay_top_p(mirror.state, device.put(tokens), given)
        for b, slot in enumerate(slots):
            reference.record(
                mirror.expected, slot, tokens[b], log_probs[b] if with_log_probs else 0
            )
            reference.decay(mirror.expected, slot, tokens[b])
        mirror.check()


@pytest.mark.parametrize("method", METHODS)
def test_decay_stops_at_its_floor_and_resets(device, method):
    probs = device.put(np.eye(5, dtype=np.float32))
    state = DecodeState.create(1, 8, like=probs)
    state.configure(top_p=0.8, decay=0.3, top_p_min=0.5, reset_token=2)
    for token, top_p in (4, 0.5), (0, 0.5), (2, 0.8):
        assert ngramops.top_p_step(probs[token][None], state, method=method).item() == token
        assert state.top_p.item() == np.float32(top_p)
    assert state.tokens[0, :4].tolist() == [4, 0, 2, -1]


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize(
    ("setting", "values", "fields"),
    [
        ("top_p", np.float32([0.25, 0.5, 0.75]), ["top_p", "initial_top_p"]),
        ("decay", np.float32([0.25, 0.5, 0.75]), ["decay"]),
        ("top_p_min", np.float32([0.25, 0.5, 0.75]), ["top_p_min"]),
        ("top_k", np.int64([70, 80, 90]), ["top_k"]),
        ("max_length", np.int32([70, 80, 90]), ["max_lengths"]),
        ("reset_token", np.int32([70, 80, -1]), ["reset_tokens"]),
        ("skip", np.array([True, True, False]), ["skip"]),
    ],
)
def test_configure_changes_only_what_is_given(device, rng, setting, values, fields, as_array):
    mirror = Mirror(device, busy_state(rng))
    given = device.put(values) if as_array else values[0].item()
    mirror.state.configure(device.put(np.int32([2, -1, 8])), **{setting: given})
    for field in fields:
        mirror.expected[field][[2, 8]] = values[[0, 2]] if as_array else values[0]
    mirror.check()


def test_configure_sets_one_end_token_or_several(device, rng):
    mirror = Mirror(device, busy_state(rng))
    mirror.state.configure(end_tokens=50)
    mirror.state.configure(device.put(np.int32([3, 1])), end_tokens=device.put(np.int32([60, 61])))
    mirror.state.configure(device.put(np.int64([4])), end_tokens=device.put(np.int64([[70, 71]])))
    mirror.expected["end_tokens"][:] = 50, -1
    mirror.expected["end_tokens"][[3, 1, 4]] = (60, -1), (61, -1), (70, 71)
    mirror.check()


@pytest.mark.parametrize("slots", [None, np.int32([8, -1, 3, 7])])
def test_reset_readies_slots_and_keeps_their_settings(device, rng, slots):
    start = busy_state(rng)
    start["tokens"][:], start["log_probs"][:] = 4, -1
    mirror = Mirror(device, start)
    mirror.state.reset(device.put(slots))
    chosen = slice(None) if slots is None else slots[slots >= 0]
    used = (mirror.expected["lengths"] != 0) | (mirror.expected["finished"] != 0)
    mirror.expected["request_counts"][chosen] += used[chosen]
    mirror.expected["tokens"][chosen] = -1
    for name in "finished", "lengths", "log_probs", "cum_log_probs":
        mirror.expected[name][chosen] = 0
    mirror.expected["top_p"][chosen] = mirror.expected["initial_top_p"][chosen]
    mirror.check()


@pytest.mark.barriers
def test_a_reset_slot_forgets_its_request(device):
    state = DecodeState.create(1, 4, like=device.put(np.zeros(1)))
    for token in 1, 2:
        ngramops.record_tokens(state, device.put(np.int32([token])))
    trie = ngramops.TokenTrie([[1, 2]])
    assert ngramops.find_phrases(trie, state.tokens).ends.tolist() == [2]
    state.reset()
    assert ngramops.find_phrases(trie, state.tokens).ends.tolist() == [-1]


@pytest.mark.parametrize("method", METHODS)
def test_a_max_length_of_zero_gives_no_token(device, method):
    probs = device.put(np.ones((1, 2), np.float32))
    state = DecodeState.create(1, 4, like=probs)
    state.configure(max_length=0)
    assert ngramops.top_p_step(probs, state, method=method, seed=1).tolist() == [-1]
    assert (state.lengths.item(), state.finished.item()) == (0, Finished.LENGTH)
    assert state.tokens.tolist() == [[-1] * 4]


def test_one_seed_gives_each_request_in_a_slot_its_own_numbers(device):
    probs = device.put(np.float32([[0.5, 0.5]]))

    def requests():
        state, tokens = DecodeState.create(1, 4, like=probs), device.put(np.zeros(400, np.int32))
        for token in tokens.split(1):
            state.reset()
            ngramops.top_p_step(probs, state, seed=7, out=token)
        return tokens.tolist()

    tokens = requests()
    assert 160 < sum(tokens) < 240
    assert tokens[0] == (seeded_uniform(7, 0, 0) > 0.5)
    assert requests() == tokens


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_a_state_from_format_version_1_goes_on(framework):
    stored = Path(__file__).parents[1] / "data" / "pickles_v1" / f"state_{framework}.pkl"
    state = pickle.loads(stored.read_bytes())
    assert state.tokens.tolist() == [[3, 1, -1], [2, -1, -1]]
    assert (state.finished.tolist(), state.top_k.tolist()) == ([0, Finished.END], [5, 5])
    assert type(state.request_counts) is type(state.tokens)
    assert ngramops.top_p_step(np.float32([[0, 1]] * 2), state, seed=1).tolist() == [1, -1]
    state.reset()
    assert pickle.loads(pickle.dumps(state)).request_counts.tolist() == [1, 1]


def stepper(method):
    def step(state, slots):
        probs = state.top_p.new_ones(len(slots), VOCAB)
        tokens = ngramops.top_p_step(probs, state, slots, method=method, uniform=0.0)
        assert tokens.tolist() == [0, -1][: len(slots)]

    return step


SLOT_OPS = {
    "select": stepper("select"),
    "sort": stepper("sort"),
    "record": lambda state, slots: ngramops.record_tokens(state, slots * 0, slots=slots),
    "decay": lambda state, slots: ngramops.decay_top_p(state, slots * 0, slots),
    "configure": lambda state, slots: state.configure(slots, top_p=0.125),
    "reset": lambda state, slots: state.reset(slots),
}


def check_second_row_is_refused_or_padding(device, start, op, slot, message):
    mirror, alone = Mirror(device, start), Mirror(device, start)
    slots = device.put(np.int64([1, slot]))
    with ngramops.check_values(True), pytest.raises(IndexError, match=message):
        SLOT_OPS[op](mirror.state, slots)
    mirror.check()

    with ngramops.check_values(False):
        SLOT_OPS[op](mirror.state, slots)
        SLOT_OPS[op](alone.state, slots[:1])
    mirror.expected = {name: device.get(getattr(alone.state, name)) for name in start}
    mirror.check()


@pytest.mark.parametrize("op", SLOT_OPS)
@pytest.mark.parametrize("slot", [SLOTS, 2**32 + 2])
def test_a_bad_slot_changes_no_other(device, rng, op, slot):
    check_second_row_is_refused_or_padding(device, busy_state(rng), op, slot, rf"slots.*1.*{slot}")


@pytest.mark.parametrize("op", ["select", "sort", "record"])
@pytest.mark.parametrize("length", [-1, MAX_LEN])
def test_a_live_slot_with_a_length_outside_its_row(device, rng, op, length):
    start = busy_state(rng)
    start["lengths"][2] = length
    check_second_row_is_refused_or_padding(device, start, op, 2, rf"lengths.*2.*{length}")


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "configure: decay", lambda s, p: s.configure(top_p=0.5, decay=1.5)),
        (ValueError, "configure: top_p", lambda s, p: s.configure(top_p=p[0])),
        (ValueError, "configure: end_tokens", lambda s, p: s.configure(end_tokens=p.int())),
        (TypeError, "reset: slots", lambda s, p: s.reset(p[0])),
        (TypeError, "record_tokens: tokens", lambda s, p: ngramops.record_tokens(s, p[0])),
        (ValueError, "decay_top_p: ", lambda s, p: ngramops.decay_top_p(s, p.int().ravel())),
        (ValueError, "kept.*sort", lambda s, p: ngramops.top_p_step(p, s, kept=p.int())),
        (TypeError, "top_p_step: state", lambda s, p: ngramops.top_p_step(p, vars(s))),
        (ValueError, "create: max_len", lambda s, p: DecodeState.create(1, 0, like=p)),
        (ValueError, "create: slots", lambda s, p: DecodeState.create(-1, 1, like=p)),
    ],
)
def test_bad_calls_leave_the_state_alone(device, rng, error, message, call):
    mirror = Mirror(device, busy_state(rng))
    with pytest.raises(error, match=message):
        call(mirror.state, device.put(np.ones((SLOTS, VOCAB), np.float32)))
    mirror.check()


@pytest.mark.parametrize(
    ("error", "field", "spoil"),
    [
        (TypeError, "finished", lambda state: state.finished.int()),
        (ValueError, "lengths", lambda state: state.lengths[1:]),
        (ValueError, "initial_top_p", lambda state: state.top_p),
    ],
)
def test_a_state_of_unfit_buffers_is_refused(device, error, field, spoil):
    state = DecodeState.create(4, 4, like=device.put(np.zeros(1)))
    setattr(state, field, spoil(state))
    with pytest.raises(error, match=f"state.{field}"):
        state.reset()


@pytest.mark.parametrize("value", [np.nan, 0])
def test_a_bad_row_with_a_top_k_flags_only_slots_that_record(device, value):
    state = DecodeState.create(4, 2, like=device.put(np.zeros(1, np.float32)))
    state.configure(top_k=3)
    probs = np.full((4, VOCAB), value, np.float32)
    for records in np.bool_([[1, 0, 1, 0], [0, 1, 0, 1]]):
        state.reset()
        assert device.run(ngramops.top_p_step, probs, state, record=records).tolist() == [-1] * 4
        assert state.finished.tolist() == [Finished.ERROR * int(each) for each in records]
