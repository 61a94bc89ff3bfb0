"""Threads, forks, long loops and vector widths change no result."""

import contextlib
import functools
import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ngramops
import pytest
import torch
from across_ops.calls import NAMES, Call, assert_same
from across_ops.digest import digests

LARGE = dict(batch=24, vocab=20011)
"""Enough work for the thread pool to be used."""


@contextlib.contextmanager
def threads(count):
    before = ngramops.get_num_threads()
    ngramops.set_num_threads(count)
    try:
        yield
    finally:
        ngramops.set_num_threads(before)


@pytest.mark.parametrize(
    ("vocab", "rounds"), [(500, 1), pytest.param(8200, 3, marks=pytest.mark.heavy)]
)
def test_eight_threads_on_their_own_streams(device, vocab, rounds):
    calls = [[Call(name, seed, batch=16, vocab=vocab) for name in NAMES] for seed in range(8)]
    expected = [[call.run() for call in own] for own in calls]

    def work(own, wanted):
        with torch.cuda.stream(torch.cuda.Stream() if device.name == "cuda" else None):
            for call, results in rounds * list(zip(own, wanted, strict=True)):
                assert_same(call.run(device.put, device.get), results, call.name)

    with threads(3), ThreadPoolExecutor(8) as pool:
        list(pool.map(work, calls, expected))


def test_check_values_holds_for_its_own_thread_only():
    call = Call("ban_repeats")
    call.arrays["rows"][0] = 99
    with ngramops.check_values(False), ThreadPoolExecutor(1) as pool:
        call.run()
        with pytest.raises(IndexError, match=r"ban_repeats: rows\[0\].*99"):
            pool.submit(call.run).result()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_from_a_busy_pool_works():
    calls = [Call(name, **LARGE) for name in ("sample", "filter_logits", "cast", "topk")]

    def check():
        for call, results in zip(calls, expected, strict=True):
            assert_same(call.run(), results, call.name)

    with threads(4), ThreadPoolExecutor(1) as pool:
        expected = [call.run() for call in calls]
        busy = [pool.submit(check) for _ in range(20)]
        child = multiprocessing.get_context("fork").Process(target=check)
        child.start()
        child.join(60)
        child.kill()
        assert child.exitcode == 0
        for each in busy:
            each.result()


def test_the_thread_count_changes_no_bit():
    found = []
    for count in (1, 2, 7):
        with threads(count):
            wide, tall = digests(80, **LARGE), digests(40, batch=3000, vocab=33)
            found.append(wide | tall | digests(40, batch=1, vocab=300_007))
    assert found[1] == found[0]
    assert found[2] == found[0]


@pytest.mark.heavy
def test_the_simd_level_changes_no_bit():
    found = {}
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    for level in ("baseline", "avx2", "avx512"):
        environment = os.environ | {"NGRAMOPS_SIMD": level, "PYTHONPATH": path}
        output = subprocess.check_output(
            [sys.executable, "-m", "across_ops.digest"], env=environment
        )
        used, found[used] = json.loads(output)
    assert "baseline" in found
    if len(found) == 1:
        pytest.skip("this CPU has only the baseline level")
    for level, results in found.items():
        assert [case for case in results if results[case] != found["baseline"][case]] == [], level


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_calls_keep_memory_flat(device):
    names = ("ngram_ids-store", "ban_phrases", "sample", "argmax")
    calls = [(call, call.put(device.put)) for call in (Call(n, batch=1, vocab=8) for n in names)]
    bound = [functools.partial(call.op, **call.others, **arrays) for call, arrays in calls]

    def loop(count):
        for _ in range(count // len(calls)):
            outputs = [op() for op in bound]
        for (call, arrays), last in zip(calls, outputs, strict=True):
            assert_same([device.get(each) for each in call.effects(arrays, [last])], call.run())
        return resident_bytes(), torch.cuda.memory_allocated() if device.name == "cuda" else 0

    (host, gpu), (later_host, later_gpu) = loop(20_000), loop(1_000_000)
    assert later_host - host < 2**21
    assert later_gpu <= gpu
