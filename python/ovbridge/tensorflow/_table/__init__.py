"""The table from TensorFlow's ops to ATen's. A row takes the op and its inputs, and gives its results or declines."""

from collections.abc import Callable, Sequence

from ovbridge.tensorflow._aten import Tensor
from ovbridge.tensorflow._table import elementwise, indexing, movement, products, reductions, windows

TABLE: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    **elementwise.ROWS,
    **indexing.ROWS,
    **movement.ROWS,
    **products.ROWS,
    **reductions.ROWS,
    **windows.ROWS,
}
