"""What the attention operators share."""

from graphir.errors import FileError, ShapeError, UnsupportedError
from graphir.frontends.onnx.conversion import Operator
from graphir.graph import Value
from graphir.layers import Concat


def as_heads(x: Value, count: int) -> Value:
    """As [batch, heads, length, depth]."""
    if x.info.rank == 4:
        return x
    batch, length, width = x.info.dims("NLC")
    if count < 1 or width % count:
        raise ShapeError(f"cannot split shape {x.shape} into {count} heads")
    return x.reshape((batch, length, count, width // count)).transpose((0, 2, 1, 3))


def joined_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, length, heads * depth))


def group_size(q: Value, k: Value) -> int:
    """How many heads of q share each of k's."""
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ShapeError(f"{q.shape[1]} heads of queries cannot share {k.shape[1]} heads of keys")
    return q.shape[1] // k.shape[1]


def after_past(
    op: Operator, k: Value, v: Value, past_key: Value | None, past_value: Value | None
) -> tuple[Value, Value]:
    if past_key is None and past_value is None:
        return k, v
    if past_key is None or past_value is None:
        raise FileError("past keys and past values must come together")
    return op.add(Concat(axis=2), past_key, k), op.add(Concat(axis=2), past_value, v)


def refuse(what: str, **features: object) -> None:
    """Refuses the first of these attributes, inputs or outputs that is in use."""
    for name, feature in features.items():
        if feature:
            raise UnsupportedError(f"its {what} {name!r} is not handled; export the model without")
