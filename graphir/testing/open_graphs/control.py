"""Steps that branch, loop, or take a size from the data."""

from collections.abc import Iterator
from contextlib import contextmanager

from graphir.testing.open_graphs.writer import BOOL, FLOAT, INT64, TO_THE_END, Signal, Step, Writer

_DEEPEST = 2
_NUMBER, _FLAG = (INT64, 0), (BOOL, 0)


class ControlSteps(Writer):
    _nesting = 0

    def control_steps(self) -> list[Step]:
        bodies = [self.branch, self.branch, self.loop, self.loop, self.growing_loop, self.scan]
        return [*bodies, self.picked, self.picked, self.resized_by_data, self.resized_by_data]

    def branch(self, x: Signal) -> Signal:
        """Its two ways give the same channels, and mostly other sides."""
        if self._nesting == _DEEPEST:
            return self.picked(x)
        growths = []

        def way() -> list[str]:
            y = self._with_channels(self.some_step(x), x.channels)
            growths.append(y.growth)
            return [y.name]

        condition = self.op("Greater", self._number(x), self.size(0, 2))
        with self._nested():
            then, otherwise = (self.body([], [self.signal], way) for _ in range(2))
        y = self.op("If", condition, then_branch=then, else_branch=otherwise)
        return Signal(y, x.channels, max(growths))

    def loop(self, x: Signal) -> Signal:
        """It ends by a count, by a condition, or by both. A step may change the sides."""
        if self._nesting == _DEEPEST:
            return self.picked(x)
        limit, (has_count, has_condition) = self._number(x), self.pick([(1, 0), (0, 1), (1, 1)])
        end, growths = self._number(x), []

        def step(number: str, goes_on: str, carried: str) -> list[str]:
            y = self._with_channels(self.some_step(x.as_(carried)), x.channels)
            growths.append(max(y.growth / x.growth, 1) ** 4)
            shift = self.op("Mul", self.op("Cast", number, to=FLOAT), 0.1)
            if has_condition:
                goes_on = self.op("Less", self.op("Add", number, 1), end)
            return [goes_on, self.op("Tanh", self.op("Add", y, shift))]

        with self._nested():
            body = self.body([_NUMBER, _FLAG, self.signal], [_FLAG, self.signal], step)
        starts = self.op("Greater", end, 0) if has_condition else True
        y = self.op("Loop", limit if has_count else "", starts, x, body=body)
        return x.as_(y, growth=growths[0])

    def growing_loop(self, x: Signal) -> Signal:
        """Appends to what it carries, as a decoder does, and collects a number at each step."""
        axis = self.size(2, 1 + self.axes)

        def step(_: str, goes_on: str, carried: str) -> list[str]:
            last = self.op("Slice", carried, [-self.size(1, 2)], [TO_THE_END], [axis])
            longer = self.op("Concat", carried, self.op("Sin", last), axis=axis)
            return [goes_on, longer, self.side(longer, axis)]

        body = self.body([_NUMBER, _FLAG, self.signal], [_FLAG, self.signal, _NUMBER], step)
        y, lengths = self.ops(2, "Loop", self._number(x), True, x, body=body)
        total = self.op("Cast", self.op("ReduceSum", lengths, keepdims=0), to=FLOAT)
        return x.as_(self.op("Add", y, self.op("Cos", total)), growth=1.5)

    def scan(self, x: Signal) -> Signal:
        axis, direction = self.size(2, 1 + self.axes), self.size(0, 1)

        def step(state: str, row: str) -> list[str]:
            following = self.op("Tanh", self.op("Add", self.op("Mul", state, 0.5), row))
            return [following, following]

        rows = [(FLOAT, 1 + self.axes)] * 2
        _, y = self.ops(
            2,
            "Scan",
            self.op("Mul", self.op("ReduceSum", x, [axis], keepdims=0), 0.05),
            x,
            body=self.body(rows, rows, step),
            num_scan_inputs=1,
            scan_input_axes=[axis],
            scan_output_axes=[axis],
            scan_input_directions=[direction],
        )
        return x.as_(y)

    def picked(self, x: Signal) -> Signal:
        """Some places along an axis, by a mask or by a list."""
        axis = self.pick([0, *range(2, 2 + self.axes)])
        positions = self.op("Range", 0, self.side(x, axis), 1)
        mixed = self.op("Add", self.op("Mul", positions, self.size(1, 4)), self._number(x))
        mask = self.op("Greater", self.op("Mod", mixed, 5), self.size(0, 1))
        match self.size(0, 2):
            case 0:
                return x.as_(self.op("Compress", x, mask, axis=axis))
            case 1:
                places = self.op("Squeeze", self.op("NonZero", mask), [0])
            case _:
                _, places = self.ops(2, "Unique", self.op("Mod", mixed, 7), sorted=self.size(0, 1))
        return x.as_(self.op("Gather", x, places, axis=axis))

    def resized_by_data(self, x: Signal) -> Signal:
        axis, number = self.size(2, 1 + self.axes), self._number(x)
        match self.size(0, 3):
            case 0:
                return x.as_(self.op("Slice", x, self.shape(number), [TO_THE_END], [axis]))
            case 1:
                count = self.op("Min", self.op("Add", number, 2), self.side(x, axis))
                return x.as_(self.ops(2, "TopK", x, self.shape(count), axis=axis)[0])
            case 2:
                return x.as_(self.op("Pad", x, self.shape(number, 1), "", [axis]), growth=1.3)
        repeats: list[str | int] = [1] * (2 + self.axes)
        repeats[axis] = self.op("Add", self.op("Mod", number, 2), 1)
        return x.as_(self.op("Tile", x, self.shape(*repeats)), growth=2)

    def _number(self, x: Signal) -> str:
        """From 0 to 4: an input, or one that follows from a size, or from the data."""
        match self.pick(["count", "size", "data", "data"]):
            case "size":
                return self.op("Mod", self.side(x, self.size(2, 1 + self.axes)), 5)
            case "data":
                total = self.op("ReduceSum", "keys", keepdims=0)
                return self.op("Mod", self.op("Add", total, self.size(0, 4)), 5)
        return "count"

    def _with_channels(self, x: Signal, channels: int) -> Signal:
        if x.channels == channels:
            return x
        w = self.weights(channels, x.channels, *[1] * self.axes)
        return x.as_(self.op("Conv", x, w), channels)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._nesting += 1
        yield
        self._nesting -= 1
