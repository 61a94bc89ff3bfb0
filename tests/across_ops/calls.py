"""Runs the sample calls on any kind of array. It imports no framework but NumPy."""

import ngramops
import numpy as np
from across_ops.draw import Draw
from across_ops.table import STATE, TABLE

NAMES = list(TABLE)

RECORDED = "tokens log_probs lengths cum_log_probs finished"
STATE_WRITES = {
    "top_p_step": f"{RECORDED} top_p",
    "record_tokens": RECORDED,
    "decay_top_p": "top_p",
    "DecodeState.reset": f"{RECORDED} top_p request_counts",
    "DecodeState.configure": (
        "end_tokens max_lengths skip top_k top_p initial_top_p decay top_p_min reset_tokens"
    ),
}


class Call:
    def __init__(self, name, seed=0, **options):
        draw = Draw(seed, **options)
        self.name, self.title = name, name.partition("-")[0]
        self.op, arguments = TABLE[name][0], TABLE[name][1](draw)
        self.loose = draw.loose
        self.arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
        self.others = {k: v for k, v in arguments.items() if k not in self.arrays}
        fields = STATE_WRITES.get(name.partition("-")[0], "").split()
        written = {*(f"state.{field}" for field in fields), "kept", "workspace", "n_gram_ids"}
        if name.startswith("update_token_table") or arguments.get("store"):
            written |= {"table", "ne_token_table"}
        self.written = [key for key in self.arrays if key in written]

    def put(self, put):
        return {key: put(array) for key, array in self.arrays.items()}

    def __call__(self, arrays, **more):
        """The op's outputs, as a tuple."""
        arguments = {**self.others, **arrays, **more}
        if STATE[0] in arguments:
            fields = {key[6:]: arguments.pop(key) for key in STATE}
            arguments["state"] = ngramops.DecodeState(**fields)
        result = self.op(**arguments)
        return () if result is None else tuple(result) if isinstance(result, tuple) else (result,)

    def out(self, outputs):
        """The keyword argument that passes these outputs, if the op takes one."""
        if not outputs or self.name == "DecodeState.create":
            return {}
        return {"out": outputs[0] if len(outputs) == 1 and self.name != "split_mod" else outputs}

    def effects(self, arrays, outputs):
        """All that a call defines: its outputs, and the arguments that it wrote."""
        return [*outputs, *(arrays[key] for key in self.written if key != "workspace")]

    def run(self, put=np.copy, get=np.asarray, **more):
        arrays = self.put(put)
        return [get(each) for each in self.effects(arrays, self(arrays, **more))]


class Bare:
    """An array with nothing but the DLPack protocol."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def assert_same(got, expected, note=""):
    """Of two lists of NumPy arrays, bit for bit."""
    for i, (a, b) in enumerate(zip(got, expected, strict=True)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"{note} result {i}"
        assert a.tobytes() == b.tobytes(), f"{note} result {i}: got\n{a}\nexpected\n{b}"
