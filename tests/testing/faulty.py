"""A sound backend, and versions of it with one planted fault each."""

import time
from contextlib import contextmanager

import attrs
import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphir import layers
from graphir.backends import (
    Backend,
    HandBack,
    QueueDescriptor,
    Step,
    TensorHandle,
    TensorHandleFactory,
    get_backend,
)
from graphir.passes import Pattern, rule


class Sound(Backend):
    name = "sound"
    kinds = (layers.Conv, layers.Clip)

    def why_not(self, node):
        return None if isinstance(node.layer, self.kinds) else f"cannot do {node.layer.kind}"

    def create_workload(self, queue):
        return lambda: self.run(queue)

    def run(self, queue):
        get_backend("ref").create_workload(queue)()


def one_longer(handle):
    """The tensor, flat, and the element after it. In the kit, that is a sentinel."""
    flat = handle.array.reshape(-1)
    return as_strided(flat, (flat.size + 1,), (flat.itemsize,))


class PaddingOffByOne(Sound):
    name = "padding"

    def run(self, queue):
        if isinstance(layer := queue.layer, layers.Conv) and layer.padding[0][0]:
            (top, bottom), *others = layer.padding
            layer = attrs.evolve(layer, padding=((top - 1, bottom + 1), *others))
        super().run(attrs.evolve(queue, node=attrs.evolve(queue.node, layer=layer)))


class IgnoresZeroPoint(Sound):
    name = "zero_point"

    def run(self, queue):
        x, *others = queue.inputs
        if codes := x.info.quantization:
            x = x.sub_tensor(0, attrs.evolve(x.info, quantization=type(codes)(codes.scale, 0)))
        super().run(attrs.evolve(queue, inputs=[x, *others]))


class InexactRounding(Sound):
    name = "rounding"

    def run(self, queue):
        super().run(queue)
        if queue.outputs[0].info.quantization:
            queue.outputs[0].array[...] |= 1


class WritesToInput(Sound):
    name = "input_write"

    def run(self, queue):
        super().run(queue)
        queue.inputs[0].array[...] = 0


class StaleOutput(Sound):
    name = "stale_output"

    def create_workload(self, queue):
        return super().create_workload(attrs.evolve(queue, outputs=list(queue.outputs)))


class StaleInput(Sound):
    name = "stale_input"

    def create_workload(self, queue):
        return super().create_workload(attrs.evolve(queue, inputs=list(queue.inputs)))


class WritesPastTheEnd(Sound):
    name = "overrun"

    def run(self, queue):
        super().run(queue)
        if queue.outputs[0].info.size:
            one_longer(queue.outputs[0])[-1] = 0


class ReadsPastTheEnd(Sound):
    """Masks the extra element by a product with 0, which works on all but NaN."""

    name = "overread"

    def run(self, queue):
        super().run(queue)
        if queue.outputs[0].info.size:
            queue.outputs[0].array.flat[-1] += 0 * one_longer(queue.inputs[0])[-1]


class SkipsTheTail(Sound):
    name = "tail"

    def run(self, queue):
        y = queue.outputs[0].array.reshape(-1)
        tail = y[y.size // 8 * 8 :].copy()
        super().run(queue)
        y[y.size // 8 * 8 :] = tail


class TrustsScratchToBeZero(Sound):
    name = "scratch"

    def compile(self, partition, options):
        def step(node):
            def create(handles):
                def run():
                    total = handles.scratch.sub_tensor(0, node.output.info).array
                    self.run(QueueDescriptor(handles.inputs, handles.outputs, None, node))
                    handles.outputs[0].array[...] += total

                return run

            size = node.output.info.nbytes + 1
            return Step(inputs=node.inputs, outputs=node.outputs, create=create, scratch_bytes=size)

        return [step(node) for node in partition.nodes]


class RepeatsItsFirstAnswer(Sound):
    name = "memo"

    def create_workload(self, queue):
        answers = []

        def run():
            self.run(queue)
            answers.append(queue.outputs[0].copy_out())
            queue.outputs[0].copy_in(answers[0])

        return run


class SharesABufferBetweenCalls(Sound):
    name = "shared_buffer"

    def run(self, queue):
        super().run(queue)
        self.staging = queue.outputs[0].copy_out()
        time.sleep(0.002)
        queue.outputs[0].copy_in(self.staging)


@rule(Pattern(layers.Clip, Pattern(layers.Conv).named("conv")))
def lose_the_clip(conv, edit):
    return edit.add(conv.layer, *conv.inputs)


class FusesWrongly(Sound):
    name = "fusion"

    def fusion_rules(self):
        return [lose_the_clip]


class _CopyingHandle(TensorHandle):
    def __init__(self, data, info):
        self.data, self.info = data, info

    @contextmanager
    def map(self):
        yield self.data.view(self.info.dtype.numpy).reshape(self.info.shape)

    def sub_tensor(self, offset, info):
        return _CopyingHandle(self.data[offset : offset + info.nbytes].copy(), info)


class _CopyingMemory(TensorHandleFactory):
    name = "copying"

    def allocate(self, info):
        return _CopyingHandle(np.zeros(info.nbytes, np.uint8), info)


class SubTensorIsACopy(Sound):
    name = "sub_tensor"
    memory = _CopyingMemory()

    def handle_factories(self):
        return [self.memory]


class HandsEverythingBack(Sound):
    name = "fickle"

    def compile(self, partition, options):
        raise HandBack(dict.fromkeys(partition.nodes, "has changed its mind"))


class DeclinesEverything(Sound):
    name = "idle"
    kinds = ()
