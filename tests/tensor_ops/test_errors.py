"""Bad arguments are named, and nothing is written."""

import numpy as np
import pytest
import torch
from guards import Guarded
from ngramops import add, argmax, cast, mul_add, quantize, split_mod, split_qkv, topk

INF, NAN = np.inf, np.nan

# `x` and `out` are float32 [4, 6].
BAD_CALLS = [
    (ValueError, "add: b", lambda x, out: add(x, x[:1], out=out)),
    (TypeError, "add: b", lambda x, out: add(x, x.half(), out=out)),
    (TypeError, "add: b", lambda x, out: add(x, 1.0, out=out)),
    (TypeError, "add: a", lambda x, out: add(x.double(), x.double())),
    (ValueError, "add: a.*stride", lambda x, out: add(x.T, x.T, out=out.view(6, 4))),
    (ValueError, "add: out", lambda x, out: add(x, x, out=out[:3])),
    (ValueError, "add: .*overlap", lambda x, out: add(out[:3], x[:3], out=out[1:])),
    (ValueError, "add: out", lambda x, out: add(x, x, out=out[:1].expand(4, 6))),
    (ValueError, "scale.*24.*5", lambda x, out: mul_add(x, x[0, :5], x[0], out=out)),
    (ValueError, "bias.*24.*0", lambda x, out: mul_add(x, x[0], x[0, :0], out=out)),
    (TypeError, "mul_add: scale", lambda x, out: mul_add(x, x.half(), x, out=out)),
    (ValueError, "mul_add: .*overlap", lambda x, out: mul_add(x, out[0], x, out=out)),
    (TypeError, "cast: dtype", lambda x, out: cast(x, "float64")),
    (TypeError, "cast: dtype", lambda x, out: cast(x, "real")),
    (TypeError, "cast: out", lambda x, out: cast(x, "float16", out=out)),
    (ValueError, "cast: .*overlap", lambda x, out: cast(out, "int8", out=as_bytes(out))),
    (TypeError, "quantize: x", lambda x, out: quantize(x.int(), 1.0, out=as_bytes(out))),
    (TypeError, "quantize: out", lambda x, out: quantize(x, 1.0, out=out)),
    *(
        (ValueError, "quantize: scale", lambda x, out, s=s: quantize(x, s, out=as_bytes(out)))
        for s in (0, -1, INF, NAN)
    ),
    (ValueError, "split_mod: n.*6.*4", lambda x, out: split_mod(x, 4, out=out.split(1, 1)[:4])),
    *((ValueError, f"split_mod: n.*{n}", lambda x, out, n=n: split_mod(x, n)) for n in (4, 0, -2)),
    (ValueError, "split_mod: out", lambda x, out: split_mod(x, 2, out=[out[:, :3]])),
    (ValueError, "split_mod: .*overlap", lambda x, out: split_mod(x, 2, out=[out[:, :3]] * 2)),
    (ValueError, "split_mod: x", lambda x, out: split_mod(x[0, 0], 1)),
    (ValueError, "split_qkv: .*6.*7", lambda x, out: split_qkv(x, 3, 2, out=out.split(2, 1))),
    (ValueError, "split_qkv: q_size", lambda x, out: split_qkv(x, -2, 4)),
    (
        ValueError,
        "split_qkv: out",
        lambda x, out: split_qkv(x, 2, 2, out=out.split([2, 2, 2], 1)[:2]),
    ),
    (ValueError, "split_qkv: .*overlap", lambda x, out: split_qkv(out, 2, 2, out=out.split(2, 1))),
    (TypeError, "argmax: x", lambda x, out: argmax(x.int())),
    (ValueError, "argmax: x", lambda x, out: argmax(x[0, 0])),
    (TypeError, "argmax: out", lambda x, out: argmax(x, out=out[:, 0])),
    (ValueError, "topk: k.*6.*7", lambda x, out: topk(x, 7, out=(out, x.int()))),
    (ValueError, "topk: k.*-1", lambda x, out: topk(x, -1)),
    (TypeError, "topk: k", lambda x, out: topk(x, 2.0)),
    (ValueError, "topk: order", lambda x, out: topk(x, 6, order="up", out=(out, x.int()))),
    (TypeError, "topk: out.indices", lambda x, out: topk(x, 6, out=(out, x.clone()))),
    (ValueError, "topk: .*overlap", lambda x, out: topk(x, 6, out=(out, out.view(torch.int32)))),
    (ValueError, "topk: .*overlap", lambda x, out: topk(out, 6, out=(out, x.int()))),
]


def as_bytes(out):
    return out.view(torch.int8)[:, :6]


@pytest.mark.parametrize(("error", "message", "call"), BAD_CALLS)
def test_a_bad_call_is_refused(device, error, message, call):
    out = Guarded(device, (4, 6), np.float32)
    with pytest.raises(error, match=message):
        call(device.put(np.ones((4, 6), np.float32)), out.view)
    assert out.is_untouched()
