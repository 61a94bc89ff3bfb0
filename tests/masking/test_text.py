"""find_strings and ban_strings, against `bytes.find`."""

import pickle

import ngramops
import numpy as np
import pytest
from ngramops import StringSet, Vocabulary


def first_match(pieces, strings, since):
    text, ends = b"".join(pieces), np.cumsum([0, *map(len, pieces)])
    seen = int(ends[min(since, len(pieces))])
    starts = [text.find(string, max(seen - len(string) + 1, 0)) for string in strings.values()]
    found = zip(starts, strings, strings.values(), strict=True)
    matches = [(start + len(string), start, i) for start, i, string in found if start >= 0]
    if not matches:
        return [-1, -1, 0]
    end, start, index = min(matches)
    column = int(np.searchsorted(ends, end))
    return [column, index, ends[column] - start]


def completes(text, piece, strings):
    return any((text + piece).find(s, max(len(text) - len(s) + 1, 0)) >= 0 for s in strings)


@pytest.mark.parametrize(
    ("alphabet", "count", "longest", "length"),
    [
        pytest.param(b"ab", 6, 9, 30, marks=pytest.mark.barriers),
        (b"a", 3, 90, 60),
        ("aé語".encode(), 10, 6, 700),
        (b"abc\0\xff", 200, 7, 12),
    ],
)
def test_random_tokenisations_match_bytes_find(device, rng, alphabet, count, longest, length):
    def text(low, high):
        return bytes(rng.choice(list(alphabet), rng.integers(low, high + 1)).tolist())

    for _ in range(4):
        pieces, strings = [text(0, 5) for _ in range(60)], [text(3, longest) for _ in range(count)]
        vocabulary, groups = Vocabulary(pieces), rng.choice([0, 5], count)
        prepared = StringSet(vocabulary, strings, groups=groups)
        history, (starts, since) = rng.integers(-1, 62, (24, length)), rng.integers(0, 9, (2, 24))
        where = dict(starts=starts, ends=rng.integers(9, length + 1, 24))
        where["groups"] = rng.choice([0, 0, 5, 5, 1, -1], 24)
        since *= length // 9
        found = device.run(ngramops.find_strings, prepared, history, since=since, **where)
        logits = np.zeros((24, 64), np.float16)
        banned = device.run(ngramops.ban_strings, logits, prepared, history, **where) < 0
        for b, (start, end, group) in enumerate(zip(*where.values(), strict=True)):
            own = {i: string for i, string in enumerate(strings) if groups[i] == group}
            said = [vocabulary[token] for token in history[b, start:end]]
            expected = first_match(said, own, max(since[b] - start, 0))
            expected[0] += start * (expected[0] >= 0)
            assert [each[b] for each in found] == expected
            text_so_far = b"".join(said)
            wanted = [completes(text_so_far, vocabulary[t], own.values()) for t in range(64)]
            assert banned[b].tolist() == wanted


@pytest.mark.parametrize(
    ("string", "pieces", "expected"),
    [
        ("é", [b"a", b"\xc3", b"\xa9"], [3, 0, 2]),
        ("\n", [b"\n\n"], [1, 0, 2]),
        (")", [b"))"], [1, 0, 2]),
        (".*", [b"ab"], [-1, -1, 0]),
        ("ab", [b"a", b"", b"b"], [3, 0, 2]),
    ],
)
def test_known_matches(device, string, pieces, expected):
    strings = StringSet(Vocabulary(pieces), [string])
    found = device.run(ngramops.find_strings, strings, np.arange(len(pieces))[None])
    assert np.concatenate(found).tolist() == expected


def test_pickles_hold_the_arguments_and_a_version():
    strings = StringSet(Vocabulary([b"a", b"\xff"]), ["aa", b"\xff"], groups=np.array([0, 3]))
    copy = pickle.loads(pickle.dumps(strings))
    state = copy.__getstate__()
    assert (state["version"], list(state["arguments"]["vocabulary"])) == (1, [b"a", b"\xff"])
    assert ngramops.find_strings(copy, np.array([[0, 0, 1]]), groups=3).strings.tolist() == [1]


@pytest.mark.parametrize(
    ("error", "message", "strings", "groups"),
    [
        (ValueError, r"strings\[1\] must have 1 to", ["a", ""], None),
        (ValueError, r"strings\[0\] must have 1 to 16384", ["a" * 16_385], None),
        (ValueError, r"strings must have at most 2\^24", [b"a" * 16_384] * 1025, None),
        (ValueError, r"strings\[0\] cannot be UTF-8", ["\ud800"], None),
        (TypeError, "strings must be a list", "Paris", None),
        (TypeError, r"strings\[0\] must be str or bytes", [[1, 2]], None),
        (ValueError, "groups must have one entry", ["a"], [0, 1]),
        (ValueError, "groups must be from 0", ["a"], [-1]),
        (TypeError, "groups must be a list", ["a"], [0.5]),
    ],
)
def test_bad_strings_are_refused(error, message, strings, groups):
    with pytest.raises(error, match=f"^StringSet: {message}"):
        StringSet(Vocabulary([b"a"]), strings, groups=groups)


def test_a_tokenizers_dict_is_no_vocabulary():
    with pytest.raises(TypeError, match=r"in order of id, got a dict.*from_tokenizer"):
        Vocabulary({"b": 1, "a": 0})
