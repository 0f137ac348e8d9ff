"""Plans copy the short rows of a gather whole."""

import pytest
import torch
from layer_checks import last_graph, replayed


@pytest.mark.parametrize(
    ("shape", "dim", "is_rewritten"),
    [((50, 16), 0, True), ((3, 50, 5, 8), 1, True), ((50, 64), 0, False), ((16, 50), 1, False)],
)
def test_rows(shape, dim, is_rewritten, tmp_path):
    def indices():
        return torch.randint(50, (1200,))

    fast = replayed(lambda x, index: x.index_select(dim, index), shape, indices, dump_dir=tmp_path)
    assert ("GatherND" in last_graph(tmp_path)) == is_rewritten
    with pytest.raises((IndexError, RuntimeError)), torch.no_grad():
        fast(torch.randn(shape), indices() + 100_000)
