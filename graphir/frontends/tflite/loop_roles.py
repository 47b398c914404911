"""What each tensor of a WHILE is for. The file hands them all from step to step."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphir.frontends.tflite.file import OperatorRecord, Subgraph
from graphir.limits import MOST_AXES


class Bound(NamedTuple):
    """The loop runs while a counter is below a number, or below a tensor that never changes."""

    counter: int
    number: int | None
    slot: int


class Store(NamedTuple):
    """Each step puts a `row` [1, ...] into a list that nothing else reads, at a counter."""

    counter: int
    row: int
    records: Sequence[OperatorRecord]


class Roles:
    """Tensors go by their slot among the loop's inputs, but a row is a tensor of the body."""

    def __init__(self, condition: Subgraph, body: Subgraph) -> None:
        self._condition, self._body = _Wiring(condition), _Wiring(body)
        pairs = list(enumerate(zip(body.inputs, body.outputs, strict=True)))
        self.fixed = {slot for slot, (x, y) in pairs if x == y}
        self.counters = {slot for slot, (x, y) in pairs if self._body.is_successor(y, x)}

    def bounds(self) -> list[Bound] | None:
        """None if the condition asks anything else."""
        wiring, bounds = self._condition, []
        slots = {index: slot for slot, index in enumerate(wiring.subgraph.inputs)}
        pending = list(wiring.subgraph.outputs)
        for seen, index in enumerate(pending):
            if seen > len(wiring.subgraph.operators):
                return None
            if both := wiring.operands(index, "LOGICAL_AND", 2):
                pending += both
                continue
            left, right = wiring.operands(index, "LESS", 2) or (-1, -1)
            numbers = wiring.numbers(right)
            is_fixed = slots.get(right) in self.fixed and wiring.is_count(right)
            if slots.get(left) not in self.counters or not (len(numbers) == 1 or is_fixed):
                return None
            bounds.append(Bound(slots[left], numbers[0] if numbers else None, slots.get(right, -1)))
        return bounds

    def store(self, slot: int) -> Store | None:
        """TensorFlow's converter writes a list's set_item as two slices around the new row, or
        as an update."""
        wiring, body = self._body, self._body.subgraph
        old, new = body.inputs[slot], body.outputs[slot]
        if self._condition.reads[self._condition.subgraph.inputs[slot]] or wiring.reads[new] != 1:
            return None
        for counter in self.counters:
            now, following = body.inputs[counter], body.outputs[counter]
            match (
                wiring.operands(new, "DYNAMIC_UPDATE_SLICE", 3),
                wiring.operands(new, "CONCATENATION", 3),
            ):
                case (whole, row, start), _ if whole == old and wiring.is_led_by(start, now, 0):
                    parts: Sequence[int] = ()
                case _, (before, row, after) if wiring.is_cut_at(
                    old, before, now, after, following
                ):
                    parts = before, after
                case _:
                    continue
            records = [wiring.makers[index] for index in (new, *parts)]
            is_row = body.tensors[row].signature == (1, *body.tensors[old].signature[1:])
            is_plain = not any(records[0].options.values()) and not body.tensors[old].quantization
            is_private = wiring.reads[old] == max(len(parts), 1) and all(
                wiring.reads[x] == 1 for x in parts
            )
            if is_row and is_plain and is_private and not body.tensors[old].is_complex:
                return Store(counter, row, records)
        return None


class _Wiring:
    def __init__(self, subgraph: Subgraph) -> None:
        self.subgraph, records = subgraph, subgraph.operators
        self.makers = {index: record for record in records for index in record.outputs}
        self.reads = Counter(
            [*(index for each in records for index in each.inputs), *subgraph.outputs]
        )

    def operands(self, index: int, kind: str, count: int | None = None) -> Sequence[int]:
        """The inputs of the operator that makes a tensor, if it is of that kind."""
        record = self.makers.get(index)
        if record is None or record.kind != kind or count not in (None, len(record.inputs)):
            return ()
        return (
            ()
            if record.options.get("fused_activation_function") or -1 in record.inputs
            else record.inputs
        )

    def is_count(self, index: int) -> bool:
        tensor = self.subgraph.tensors[index]
        return tensor.type_name in ("int32", "int64") and tensor.signature in ((), (1,))

    def numbers(self, index: int) -> list[int]:
        """The elements of a small constant of integers; else none."""
        data = self.subgraph.tensors[index].data if index >= 0 else None
        is_fit = data is not None and data.dtype.kind == "i" and data.size <= MOST_AXES
        return data.ravel().tolist() if is_fit and data is not None else []

    def is_successor(self, y: int, x: int) -> bool:
        terms = list(self.operands(y, "ADD", 2))
        if x not in terms or not self.is_count(x):
            return False
        terms.remove(x)
        return self.numbers(terms[0]) == [1]

    def is_led_by(self, vector: int, first: int, filler: int) -> bool:
        """Whether it holds one scalar, and then only `filler`."""
        head, *rest = (
            self.operands(vector, "CONCATENATION") or self.operands(vector, "PACK") or (vector,)
        )
        source = (self.operands(head, "RESHAPE") or (head,))[0]
        return source == first and all(set(self.numbers(each)) == {filler} for each in rest)

    def is_cut_at(self, whole: int, before: int, stop: int, after: int, start: int) -> bool:
        """Whether `before` is whole[:stop], and `after` is whole[start:]."""
        first, second = (self.operands(part, "SLICE", 3) for part in (before, after))
        if not (first and second and first[0] == second[0] == whole):
            return False
        are_ends = set(self.numbers(first[1])) == {0} and set(self.numbers(second[2])) == {-1}
        return (
            are_ends and self.is_led_by(first[2], stop, -1) and self.is_led_by(second[1], start, 0)
        )
