"""The networks that the benchmark writes for itself. Each function returns its outputs."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from benchmarks.network import Features, Network

Architecture: TypeAlias = Callable[[Network], list[Features]]


def resnet18(net: Network) -> list[Features]:
    return _resnet(net, depths=(2, 2, 2, 2), sizes=(3, 3), expansion=1)


def resnet50(net: Network) -> list[Features]:
    return _resnet(net, depths=(3, 4, 6, 3), sizes=(1, 3, 1), expansion=4)


def _resnet(
    net: Network, depths: Sequence[int], sizes: Sequence[int], expansion: int
) -> list[Features]:
    """Layers are named as in timm's checkpoints."""
    x = net.conv(net.input(1, 3, 224, 224), 64, 7, stride=2, bias=False, name="conv1")
    x = net.pool("MaxPool", net.relu(net.batch_norm(x, name="bn1")), 3, 2, pad=1)
    for stage, depth in enumerate(depths):
        for index in range(depth):
            stride = 2 if stage and not index else 1
            name = f"layer{stage + 1}.{index}"
            x = _resnet_block(net, x, name, sizes, 64 << stage, expansion, stride)
    return [net.dense(net.channel_means(x), 1000, name="fc")]


def _resnet_block(
    net: Network,
    x: Features,
    name: str,
    sizes: Sequence[int],
    width: int,
    expansion: int,
    stride: int,
) -> Features:
    y = x
    for index, size in enumerate(sizes):
        last = index == len(sizes) - 1
        channels = width * expansion if last else width
        step = stride if index == sizes.index(3) else 1
        y = net.conv(y, channels, size, stride=step, bias=False, name=f"{name}.conv{index + 1}")
        y = net.batch_norm(y, gain=0.3 if last else 1, name=f"{name}.bn{index + 1}")
        y = y if last else net.relu(y)
    if x.channels != y.channels:
        x = net.conv(x, y.channels, stride=stride, bias=False, name=f"{name}.downsample.0")
        x = net.batch_norm(x, name=f"{name}.downsample.1")
    return net.relu(net.add(y, x))


def _normed_conv(
    net: Network,
    x: Features,
    channels: int,
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
    gain: float = 1.0,
) -> Features:
    y = net.conv(x, channels, size, stride=stride, groups=groups, bias=False)
    return net.batch_norm(y, gain=gain)


def _inverted_residual(
    net: Network,
    x: Features,
    activation: Callable[[Features], Features],
    hidden: int,
    channels: int,
    stride: int,
    size: int = 3,
    excite: bool = False,
) -> Features:
    y = x if hidden == x.channels else activation(_normed_conv(net, x, hidden))
    y = activation(_normed_conv(net, y, hidden, size, stride, groups=hidden))
    if excite:
        squeezed = net.relu(net.conv(net.apply("GlobalAveragePool", y), hidden // 4))
        y = net.apply("Mul", y, net.apply("HardSigmoid", net.conv(squeezed, hidden), alpha=1 / 6))
    if stride == 1 and channels == x.channels:
        return net.add(x, _normed_conv(net, y, channels, gain=0.4))
    return _normed_conv(net, y, channels, gain=1.2 if excite else 0.7)


def mobilenet_v2(net: Network) -> list[Features]:
    x = net.relu6(_normed_conv(net, net.input(1, 3, 224, 224), 32, 3, stride=2))
    x = _inverted_residual(net, x, net.relu6, 32, 16, stride=1)
    stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for channels, depth, first_stride in stages:
        for stride in [first_stride] + [1] * (depth - 1):
            x = _inverted_residual(net, x, net.relu6, 6 * x.channels, channels, stride)
    return [net.dense(net.channel_means(net.relu6(_normed_conv(net, x, 1280))), 1000)]


def odd_sizes(net: Network) -> list[Features]:
    """No channel count or image size is a multiple of a vector's width."""
    x = net.relu(_normed_conv(net, net.input(1, 3, 131, 157), 19, 3, stride=2))
    x = net.relu(net.conv(x, 27, 3))
    x = net.pool("MaxPool", x, 3, 2, pad=1)
    x = net.relu(net.add(x, _normed_conv(net, net.relu(net.conv(x, 37, 3)), 27, 3, gain=0.5)))
    x = _inverted_residual(net, x, net.relu6, 101, 27, stride=1)
    x = net.concat(
        net.relu(net.conv(x, 23)),
        net.relu(net.conv(net.relu(net.conv(x, 13)), 17, 5)),
        net.relu(net.conv(x, 18, 3, dilation=2)),
        net.relu(net.conv(net.pool("AveragePool", x, 3, 1, pad=1), 11)),
    )
    x = net.relu(_normed_conv(net, x, 75, 3, groups=3))
    x = net.relu(net.conv(x, 91, 3, stride=2))
    x = _inverted_residual(net, x, net.relu6, 273, 91, stride=1, size=5)
    x = _inverted_residual(net, x, net.relu6, 301, 115, stride=2)
    x = net.relu(_normed_conv(net, x, 145, 3, groups=5))
    x = net.relu(net.conv(net.pool("AveragePool", x, 2, 2), 333))
    return [net.dense(net.channel_means(x), 43)]


def unet(net: Network) -> list[Features]:
    def double_conv(x: Features, channels: int) -> Features:
        return net.relu(net.conv(net.relu(net.conv(x, channels, 3)), channels, 3))

    x, skips = net.input(1, 3, 128, 128), []
    for channels in (16, 32, 64):
        skips.append(double_conv(x, channels))
        x = net.pool("MaxPool", skips[-1], 2, 2)
    x = double_conv(x, 128)
    x = double_conv(net.concat(skips[2], net.transposed_conv(x, 64, 2)), 64)
    x = double_conv(net.concat(skips[1], net.transposed_conv(x, 32, 4)), 32)
    x = double_conv(net.concat(skips[0], net.upsample(x, "linear")), 16)
    return [net.apply("Softmax", net.conv(x, 5), axis=1)]


def mobilenet_v3(net: Network) -> list[Features]:
    """After the small variant."""
    x = net.hard_swish(_normed_conv(net, net.input(1, 3, 224, 224), 16, 3, stride=2))
    x = _inverted_residual(net, x, net.relu, 16, 16, stride=2, excite=True)
    x = _inverted_residual(net, x, net.relu, 72, 24, stride=2)
    x = _inverted_residual(net, x, net.relu, 88, 24, stride=1)
    blocks = [(96, 40, 2), (240, 40, 1), (240, 40, 1), (120, 48, 1), (144, 48, 1)]
    blocks += [(288, 96, 2), (576, 96, 1), (576, 96, 1)]
    for hidden, channels, stride in blocks:
        x = _inverted_residual(net, x, net.hard_swish, hidden, channels, stride, 5, excite=True)
    x = net.channel_means(net.hard_swish(_normed_conv(net, x, 576)))
    return [net.dense(net.hard_swish(net.dense(x, 1024)), 1000)]


def yolo(net: Network) -> list[Features]:
    """A detector with split-and-concat stages, a pooling pyramid and three heads."""

    def conv(x: Features, channels: int, size: int = 1, stride: int = 1) -> Features:
        return net.silu(net.conv(x, channels, size, stride=stride))

    def stage(x: Features, channels: int, depth: int = 1) -> Features:
        parts = net.halves(conv(x, channels))
        for _ in range(depth):
            branch = conv(conv(parts[-1], channels // 2, 3), channels // 2, 3)
            parts.append(net.add(parts[-1], branch))
        return conv(net.concat(*parts), channels)

    x = stage(conv(conv(net.input(1, 3, 320, 320), 16, 3, 2), 32, 3, 2), 32)
    fine = stage(conv(x, 64, 3, 2), 64, depth=2)
    middle = stage(conv(fine, 128, 3, 2), 128, depth=2)
    pyramid = [conv(stage(conv(middle, 256, 3, 2), 256), 128)]
    for _ in range(3):
        pyramid.append(net.pool("MaxPool", pyramid[-1], 5, 1, pad=2))
    coarse = conv(net.concat(*pyramid), 256)
    middle = stage(net.concat(net.upsample(coarse, "nearest"), middle), 128)
    fine = stage(net.concat(net.upsample(middle, "nearest"), fine), 64)
    return [net.apply("Sigmoid", net.conv(conv(y, 64, 3), 85)) for y in (fine, middle, coarse)]


def squeezenet(net: Network) -> list[Features]:
    x = net.relu(net.conv(net.input(1, 3, 224, 224), 64, 3, stride=2))
    for widths in [(16, 16), (32, 32), (48, 48, 64, 64)]:
        x = net.pool("MaxPool", x, 3, 2, ceil=True)
        for width in widths:
            squeezed = net.relu(net.conv(x, width))
            x = net.concat(*(net.relu(net.conv(squeezed, 4 * width, size)) for size in (1, 3)))
    return [net.channel_means(net.relu(net.conv(x, 1000)))]


def mlp(net: Network) -> list[Features]:
    x = net.input(1, 784)
    for channels in (512, 512, 256):
        x = net.relu(net.dense(x, channels))
    return [net.apply("Softmax", net.dense(x, 10))]


def one_layer(net: Network) -> list[Features]:
    return [net.relu(net.input(1, 8))]


MAIN: list[Architecture] = [resnet18, resnet50, mobilenet_v2, odd_sizes]
MORE: list[Architecture] = [unet, mobilenet_v3, yolo, squeezenet, mlp]
