"""Matrix products."""

import string
from collections.abc import Callable, Sequence

from ovbridge.tensorflow._aten import Declined, Tensor
from ovbridge.tensorflow._ops import Op
from ovbridge.tensorflow._sizes import product


def matmul(a: Tensor, b: Tensor) -> Tensor:
    builder = a.builder
    builder.same(a.shape[-1], b.shape[-2])
    shape = (*builder.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return a.apply("mm" if len(shape) == 2 else "bmm", shape, mat2=b)


def transposing(*flags: str) -> Callable[..., Tensor]:
    def row(op: Op, *operands: Tensor) -> Tensor:
        a, b = (
            x.permute([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if op[flag] else x
            for x, flag in zip(operands, flags, strict=True)
        )
        if (
            op.attributes["T" if "T" in op.attributes else "Tout"].type != a.dtype.as_datatype_enum
            or a.dtype != b.dtype
        ):
            raise Declined("it mixes types")
        return matmul(a, b)

    return row


def _subscripts(equation: str, operands: Sequence[Tensor]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with letters in place of an ellipsis."""
    left, result = equation.split("->")
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms, longest = [], 0
    for term, x in zip(left.split(","), operands, strict=True):
        count = x.rank - len(term.replace("...", ""))
        terms.append(term.replace("...", spare[:count][::-1]))
        longest = max(longest, count)
    terms.append(result.replace("...", spare[:longest][::-1]))
    if any(len(set(term)) < len(term) for term in terms):
        raise Declined("it takes or makes a diagonal")
    return terms[:-1], terms[-1]


def _arranged(x: Tensor, letters: str, wanted: str) -> Tensor:
    """Sum over the letters that are not wanted, and put the others in that order."""
    summed = [axis for axis, letter in enumerate(letters) if letter not in wanted]
    kept = [letter for letter in letters if letter in wanted]
    x = x.reduce("sum", summed).reshape([size for axis, size in enumerate(x.shape) if axis not in summed])
    return x.permute([kept.index(letter) for letter in wanted])


def einsum(op: Op, *operands: Tensor) -> Tensor:
    terms, result = _subscripts(op["equation"].decode(), operands)
    if len(operands) == 1:
        return _arranged(operands[0], terms[0], result)
    first, second = terms
    batch = "".join(letter for letter in result if letter in first and letter in second)
    rows = "".join(letter for letter in first if letter in result and letter not in second)
    columns = "".join(letter for letter in second if letter in result and letter not in first)
    inner = "".join(letter for letter in first if letter in second and letter not in result)
    a, b = _arranged(operands[0], first, batch + rows + inner), _arranged(operands[1], second, batch + inner + columns)
    start = len(batch)
    row_sizes, column_sizes = a.shape[start : start + len(rows)], b.shape[start + len(inner) :]
    depth = product([*map(a.builder.same, a.shape[start + len(rows) :], b.shape[start:])])
    # Without a batch the rows keep their dimensions, so that what follows a dense layer can fuse into it.
    leading = row_sizes if rows and not batch else (*a.shape[:start], product(row_sizes))
    y = matmul(a.reshape([*leading, depth]), b.reshape([*b.shape[:start], depth, product(column_sizes)]))
    return _arranged(y.reshape(y.shape[:start] + row_sizes + column_sizes), batch + rows + columns, result)


ROWS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"], transposing("adj_x", "adj_y")),
    "Einsum": einsum,
    "MatMul": transposing("transpose_a", "transpose_b"),
}
