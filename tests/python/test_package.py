"""What `import ovbridge` gives before any model is involved."""

import collections
import json
from pathlib import Path

import numpy as np
import pytest
import torch

import ovbridge
from ovbridge import _native, _options


@pytest.mark.parametrize("rank", [0, 1, 5, _native.MAX_RANK])
def test_packed_tensors_have_the_layout_of_the_header(rank):
    sizes, strides = list(range(2, 2 + rank)), list(range(50, 50 + rank))
    packed = _native.pack_tensor(2**63 + 1, 2, 4096, 3, 6, sizes, strides)
    _, tensor = array = _native.tensor_array([packed, packed])
    assert len(packed) * len(array) == _native.ffi.sizeof(array)
    assert (tensor.id, tensor.storage, tensor.offset, tensor.dtype, tensor.rank) == (2**63 + 1, 2, 3, 6, rank)
    assert int(_native.ffi.cast("uintptr_t", tensor.data)) == 4096
    assert (list(tensor.sizes)[:rank], list(tensor.strides)[:rank]) == (sizes, strides)


def test_every_error_code_has_its_own_exception():
    codes = _native.ffi.typeof("ovb_code").elements
    assert len({_native._EXCEPTIONS[code] for code in codes}) == len(codes)


def test_options_may_be_any_plain_python_value():
    options = {"threads": np.int64(2), "disabled_ops": {"relu"}, "config": collections.UserDict(CACHE_DIR=Path("a"))}
    assert json.loads(_options.to_json(options)) == {
        "threads": 2,
        "disabled_ops": ["relu"],
        "config": {"CACHE_DIR": "a"},
    }


def test_an_option_of_no_plain_type_is_named():
    with pytest.raises(ovbridge.InvalidArgumentError, match=r"`precision`.*torch\.float16"):
        ovbridge.configure(threads=1, precision=torch.float16)


def test_every_public_name_exists():
    assert [name for name in ovbridge.__all__ if not hasattr(ovbridge, name) or name not in dir(ovbridge)] == []


def test_a_report_is_live_until_its_block_ends():
    fast = ovbridge.compile(torch.tanh, fallback=False)
    with ovbridge.report() as report:
        assert report.replays == 0
        for _ in range(5):
            fast(torch.randn(3))
        replays = report.replays
        assert replays == 5 - report.traces > 0
    fast(torch.randn(3))
    assert (report.replays, report.compiles, report.fell_back, report.precision) == (replays, 1, [], "f32")
    assert "aten::tanh" in report.ran_on_openvino
    assert "aten::tanh" in str(report)
