"""Our own GPU memory lasts while work or a graph can read it, and nothing waits for it."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ngramops
import pytest
import torch
from across_ops.calls import Bare, Call, assert_same
from devices import CUDA, capture, needs_gpu
from ngramops import NgramHash, TokenTrie

pytestmark = [pytest.mark.cuda, needs_gpu]

LONG_CYCLES = 600_000_000
"""About 0.3 s."""


def banned(logits):
    return logits.isinf().nonzero()[:, 1].tolist()


@pytest.fixture
def ban():
    """Builds, uses and drops a trie that bans one token."""
    logits, history = torch.zeros(1, 9, device="cuda"), torch.tensor([[1]], device="cuda")

    def ban(token, **options):
        return ngramops.ban_phrases(logits, TokenTrie([[1, token]]), history, **options)

    assert banned(ban(0)) == [0]  # Loading a kernel may synchronise.
    return ban


def test_a_graph_keeps_its_trie(ban):
    logits, history = torch.zeros(1, 9, device="cuda"), torch.tensor([[1]], device="cuda")
    trie = TokenTrie([[1, 2]])
    trie.prepare("cuda")
    with capture() as graph:
        result = ngramops.ban_phrases(logits, trie, history)
    del trie
    others = [TokenTrie([[1, 5]]) for _ in range(20)]
    for other in others:
        other.prepare("cuda")
    graph.replay()
    assert banned(result) == [2]


@pytest.mark.parametrize(("name", "key"), [("ngram_ids", "hash"), ("ban_phrases", "trie")])
def test_a_first_use_may_be_captured(ban, name, key):
    call = Call(name)
    arrays, pickled = call.put(CUDA.put), pickle.dumps(call.others[key])
    with capture() as graph:
        outputs = call(arrays, **{key: pickle.loads(pickled)})
    assert [banned(ban(token)) for token in (3, 4)] == [[3], [4]]
    graph.replay()
    assert_same([CUDA.get(each) for each in call.effects(arrays, outputs)], call.run())


def test_queued_work_keeps_its_trie(ban):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_CYCLES // 10)
        late = ban(2)
    for _ in range(20):
        ban(5)
    side.synchronize()
    assert banned(late) == [2]


@pytest.mark.parametrize("busy", ["own", "other"])
def test_no_op_waits_for_the_gpu_to_build_use_or_drop_a_table(ban, rng, busy):
    tokens, phrases = (
        torch.ones((1, 4), dtype=torch.int32, device="cuda"),
        rng.integers(0, 9, 10**5),
    )
    outs = torch.zeros(9, 1, 9, device="cuda")

    def work():
        for token, out in enumerate(outs):
            ban(token, out=out)
        ngramops.find_phrases(TokenTrie(phrases.reshape(-1, 10)), tokens)
        ngramops.ngram_ids(NgramHash.longcat(9, 9, 3, 1, eos_token=0), tokens)

    work()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if busy == "other" else None):
        torch.cuda._sleep(5 * LONG_CYCLES)
        woken = torch.cuda.current_stream().record_event()
    work()
    assert not woken.query()
    assert banned(outs[:, 0]) == list(range(9))


def test_tries_come_and_go_beside_another_thread_s_capture(ban):
    ones, out, side = torch.ones(3, device="cuda"), ban(0), torch.cuda.Stream()
    old = [TokenTrie([[1]])]
    old[0].prepare("cuda")

    def request():
        old.clear()
        for token in range(5):
            ban(token, out=out, stream=side)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: ban(0).tolist()).result()
        with capture() as graph:
            doubled = ones * 2
            pool.submit(request).result()
            doubled += 1
    graph.replay()
    side.synchronize()
    assert (doubled.tolist(), banned(out)) == ([3] * 3, [4])


def test_a_result_outlives_a_reader_on_another_stream():
    x, side = torch.ones(2**16, device="cuda"), torch.cuda.Stream()
    for _ in range(2):  # The first round loads kernels, which may synchronise.
        with torch.cuda.stream(side):
            result = torch.from_dlpack(ngramops.add(Bare(x), x))
            torch.cuda._sleep(LONG_CYCLES // 10)
            total = result.sum()
            del result
        for _ in range(5):
            ngramops.cast(Bare(x), "float32")
        side.synchronize()
        assert total.item() == 2**17


@pytest.mark.heavy
def test_dropped_tries_and_graphs_give_their_memory_back(rng):
    history = torch.ones((1, 4), dtype=torch.int32, device="cuda")
    out = tuple(torch.zeros(2, 1, dtype=torch.int32, device="cuda"))
    phrases = rng.integers(0, 50_000, (20_000, 10))

    def free_after(requests):
        for _ in range(requests):
            trie = TokenTrie(phrases)
            ngramops.find_phrases(trie, history, out=out)
            with capture() as graph:
                ngramops.find_phrases(trie, history, out=out)
            graph.replay()
            del graph  # Dropping it inside the next capture would invalidate that.
        ngramops.raise_pending_errors()
        torch.cuda.synchronize()
        return torch.cuda.mem_get_info()[0]

    assert free_after(5) - free_after(100) < 30 * TokenTrie(phrases).nbytes
