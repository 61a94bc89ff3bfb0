"""Arguments as Python programs hold them: NumPy scalars, dicts, views of one buffer."""

import dataclasses

import ngramops as ng
import numpy as np
import pytest
import torch

LOGITS = np.zeros((1, 3), np.float32)
HISTORY = np.array([[0]])


def test_numpy_scalars_are_numbers():
    trie = ng.TokenTrie([[np.uint64(0), 2]])
    masked = ng.mask_continuations(LOGITS, trie, HISTORY, reverse=np.True_, stream=np.int64(0))
    assert masked.tolist() == [[-np.inf, -np.inf, 0]]
    with pytest.raises(ValueError, match="out must hold n=3 arrays, got 1"):
        ng.split_mod(LOGITS, np.int64(3), out=[np.zeros((1, 1), np.float32)])


def test_a_dict_is_not_read_as_its_keys():
    with pytest.raises(TypeError, match="token_map must be a sequence or an array, got dict"):
        ng.NgramHash([1], [[1]], [7], token_map={0: 5, 1: 6})
    with pytest.raises(TypeError, match="values must be a sequence or an array, got dict"):
        ng.TokenTrie([[1], [2]], values={0: -5.0, 1: -7.0})


def test_a_list_is_told_to_be_an_array():
    with pytest.raises(TypeError, match=r"temperature must be a number or an array of \[batch\]"):
        ng.sample(LOGITS, temperature=[1.0])


def test_phrase_values_may_be_any_float_tensor():
    negated = torch.tensor([1 + 2j]).conj().imag
    for values in (negated, torch.tensor([-2.0], dtype=torch.bfloat16, requires_grad=True)):
        biased = ng.bias_phrases(LOGITS, ng.TokenTrie([[1]], values=values), HISTORY)
        assert biased.tolist() == [[0, -2, 0]]


def test_a_scale_may_have_no_dimensions():
    weight = np.array([[1, 2]], np.int8)
    assert ng.embedding(weight, HISTORY[0], scales=np.array(2, np.float32)).tolist() == [[2, 4]]


def test_blocks_of_one_buffer_do_not_overlap():
    buffer = np.ones((3, 4, 4), np.float32)
    block = buffer[:, :2, :2]
    ng.add(block, block, out=buffer[:, 2:, :2])
    assert buffer.sum() == 48 + 12
    with pytest.raises(ValueError, match="must not overlap"):
        ng.add(block, block, out=buffer[:, 1:3, :2])


def test_state_that_an_op_only_reads_may_be_read_only_or_an_argument():
    probs = np.array([[0, 1]], np.float32)
    state = ng.DecodeState.create(1, 4, like=np.zeros(1, np.int16))
    state = dataclasses.replace(state, decay=np.broadcast_to(np.float32(0.5), (1,)))
    assert ng.top_p_step(probs, state, uniform=0.5).tolist() == [1]
    ng.decay_top_p(state, state.tokens[:, 0])
    assert state.top_p.tolist() == [0.25]
    with pytest.raises(ValueError, match=r"state\.decay is written"):
        state.configure(decay=0.9)


def test_our_own_array_converts_to_numpy():
    class Bare:
        __dlpack__ = staticmethod(LOGITS.__dlpack__)
        __dlpack_device__ = staticmethod(LOGITS.__dlpack_device__)

    assert np.asarray(ng.argmax(Bare()), dtype=float).tolist() == [0.0]


def test_prepared_objects_keep_their_attributes():
    with pytest.raises(AttributeError, match="immutable"):
        del ng.TokenTrie([[1]])._handle
