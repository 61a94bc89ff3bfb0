"""JAX arrays, traced and not."""

import ngramops as ng
import numpy as np
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def platform(device):
    with jax.default_device(jax.devices("cpu" if device.name == "cpu" else "gpu")[0]):
        yield


def eager(function):
    return function


both_ways = pytest.mark.parametrize("way", [eager, jax.jit])


@pytest.mark.parametrize("name", NAMES)
def test_every_op_under_jit(name):
    call = Call(name)
    function = jax.jit(lambda arrays: call(arrays))
    if call.written:
        with pytest.raises(ValueError, match=rf"{call.title}: .*cannot be written.*\.at\["):
            function(call.put(jnp.asarray))
        return
    for each in (call, Call(name, values=1)):
        assert_same(map(np.asarray, function(each.put(jnp.asarray))), each.run())


@both_ways
def test_small_floats_and_empty_batches(way):
    x = jnp.array([[1, 3, 2]], jnp.bfloat16)
    assert way(ng.argmax)(x).tolist() == [1]
    assert way(ng.argmax)(x[:0]).shape == (0,)
    small = way(lambda x: ng.cast(x, jnp.float8_e4m3fn))(x)
    assert (small.dtype, np.asarray(small).tolist()) == (jnp.float8_e4m3fn, [[1, 3, 2]])


def test_a_decode_loop_in_a_scan(rng):
    logits = rng.normal(size=(6, 3, 50)).astype(np.float32)

    def choose(logits, history, position):
        allowed = ng.ban_repeats(logits, history, n=1)
        return ng.sample(allowed, top_k=5, seed=7, offset=position)

    def step(history, inputs):
        logits, position = inputs
        return history.at[:, position].set(choose(logits, history, jnp.full(3, position))), None

    expected = np.full((3, 6), -1, np.int32)
    got, _ = jax.lax.scan(step, jnp.array(expected), (jnp.array(logits), jnp.arange(6)))
    for position in range(6):
        expected[:, position] = choose(logits[position], expected, position)
    assert got.tolist() == expected.tolist()


def test_vmap_and_a_transposed_operand(rng):
    x = rng.normal(size=(4, 5, 6)).astype(np.float32)
    assert jax.vmap(ng.argmax)(jnp.array(x)).tolist() == x.argmax(-1).tolist()
    assert jax.jit(lambda x: ng.argmax(x.T))(x).tolist() == x.T.argmax(-1).tolist()


@both_ways
@pytest.mark.parametrize(
    ("error", "message", "function"),
    [
        (TypeError, "argmax: x must be", lambda x: ng.argmax(x.astype(jnp.int32))),
        (TypeError, "argmax: .*int16", lambda x: ng.argmax(x.astype(jnp.int16))),
        (TypeError, "add: b must be an array", lambda x: ng.add(x, [1.0])),
        (ValueError, "filter_logits: top_p", lambda x: ng.filter_logits(x, top_p=2.0)),
        (ValueError, "filter_logits: top_p", lambda x: ng.filter_logits(x, top_p=x[0])),
        (ValueError, "add: .*omit out", lambda x: ng.add(x, x, out=x)),
        (TypeError, "cast: .*jax_enable_x64", lambda x: ng.cast(x, "int64")),
    ],
)
def test_errors_keep_their_types(way, error, message, function):
    with pytest.raises(error, match=message):
        way(function)(jnp.ones((2, 3)))


@both_ways
def test_int64_with_x64(way):
    with jax.enable_x64():
        assert way(lambda x: ng.cast(x, "int64"))(jnp.float32([2**40])).tolist() == [2**40]


def test_a_fresh_seed_is_drawn_only_outside_jit():
    logits = jnp.zeros((4, 1000))
    assert ng.sample(logits).tolist() != ng.sample(logits).tolist()
    for function in (ng.sample, lambda _: ng.sample(logits)):
        with pytest.raises(ValueError, match="sample: traced code needs uniform, or a seed"):
            jax.jit(function)(logits)


def test_greedy_sampling_needs_no_seed_under_jit():
    assert jax.jit(lambda x: ng.sample(x, temperature=0))(jnp.float32([[0, 2, 1]])).tolist() == [1]


def test_a_result_varies_over_the_mesh_as_its_inputs_do():
    def ban(logits, history):
        return jax.lax.fori_loop(0, 2, lambda _, x: ng.ban_repeats(x, history, n=1), logits)

    logits, rows = jnp.zeros((1, 3)), jax.P("rows")
    mesh = jax.sharding.Mesh(list(logits.devices()), "rows")
    sharded = jax.shard_map(ban, mesh=mesh, in_specs=(rows, rows), out_specs=rows)
    assert jax.jit(sharded)(logits, jnp.array([[1]])).tolist() == [[0, -np.inf, 0]]


def test_concrete_arrays_under_jit_give_constants():
    x = jnp.array([[0.0, 2, 1]])
    assert jax.jit(lambda y: ng.argmax(x) + y)(10).tolist() == [11]


def test_value_checks_are_those_of_the_trace():
    weight, ids = jnp.ones((2, 1)), jnp.array([1, 2])
    with ng.check_values(True):
        with pytest.raises(IndexError, match=r"embedding: ids\[1\]"):
            ng.embedding(weight, ids)
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"embedding: ids\[1\]"):
            jax.jit(lambda ids: ng.embedding(weight, ids))(ids).block_until_ready()
    # Last, because JAX waits for its latest callback at exit, and would raise again.
    with ng.check_values(False):
        assert jax.jit(lambda ids: ng.embedding(weight, ids))(ids).tolist() == [[1], [0]]


def test_a_jax_array_is_never_written_through_another_framework():
    x = jnp.ones(3)
    with pytest.raises(ValueError, match=r"add: out .*read-only"):
        ng.add(np.ones(3, np.float32), x, out=x)


def test_dropped_inputs_and_results_outlive_their_readers(device):
    if device.name == "cuda":
        ng.add(jnp.ones(2**18), jnp.ones(2**18))
        torch.cuda._sleep(200_000_000)  # On the default stream, which eager calls use.
    sums = [ng.add(jnp.full(2**18, float(i)), jnp.ones(2**18)).sum() for i in range(20)]
    assert [float(each) / 2**18 for each in sums] == list(range(1, 21))
