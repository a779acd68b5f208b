"""Nets for small images, trained from scratch. Each maps (B, 3, H, W) in [0, 1] to (B, D)."""

from collections.abc import Callable

from torch import Tensor, nn


class Standardise(nn.Module):
    """Give each image zero mean in every channel, and unit contrast."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((2, 3), keepdim=True)
        return centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-4).rsqrt()


class Grey(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.mean(1, keepdim=True) * 2 - 1


def _block(inputs: int, outputs: int, *, pool: bool = False) -> list[nn.Module]:
    # Pooling before BatchNorm leaves it a quarter of the values to go through.
    pooling = [nn.MaxPool2d(2)] if pool else []
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(outputs), nn.ReLU(True)]


def small() -> nn.Module:
    return nn.Sequential(
        Standardise(),
        *_block(3, 32, pool=True),
        *_block(32, 64, pool=True),
        *_block(64, 96),
        *_block(96, 128, pool=True),
        *_block(128, 128),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def medium() -> nn.Module:
    return nn.Sequential(
        Standardise(),
        *_block(3, 32),
        *_block(32, 32, pool=True),
        *_block(32, 64),
        *_block(64, 64, pool=True),
        *_block(64, 128),
        *_block(128, 128, pool=True),
        *_block(128, 128),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )


def lenet() -> nn.Module:
    """The net of Luo et al. 2017 and of CFSM for SVHN → MNIST, at 28 × 28."""
    return nn.Sequential(Grey(), *_stage(1, 20), *_stage(20, 50), nn.Flatten(), *_dense(800, 500))


def conv4() -> nn.Module:
    """The net of CFSM's few-shot experiment, at 16 to 31 pixels a side."""
    return nn.Sequential(Grey(), *(layer for n in (1, 64, 64, 64) for layer in _block(n, 64, pool=True)), nn.Flatten())


def dann_mnist() -> nn.Module:
    """Sener et al.'s trunk for MNIST and MNIST-M, from Ganin and Lempitsky, at 28 × 28."""
    stages = *_stage(3, 32), *_stage(32, 48)
    return _truncated_normal(nn.Sequential(*stages, nn.Flatten(), *_dense(768, 100), *_dense(100, 100)))


def dann_svhn() -> nn.Module:
    """Their trunk for SVHN, at 32 × 32."""
    stages = *_stage(3, 64), *_stage(64, 64), nn.Conv2d(64, 128, 5), nn.ReLU(True)
    return _truncated_normal(nn.Sequential(*stages, nn.Flatten(), *_dense(128, 3072), *_dense(3072, 2048)))


def _stage(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU(True)]


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU(True)]


def _truncated_normal(net: nn.Module) -> nn.Module:
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            nn.init.trunc_normal_(layer.weight, std=0.1, a=-0.2, b=0.2)
            nn.init.constant_(layer.bias, 0.1)
    return net


SMALL_NETS: dict[str, Callable[[], nn.Module]] = {
    "small": small,
    "medium": medium,
    "lenet": lenet,
    "conv4": conv4,
    "dann-mnist": dann_mnist,
    "dann-svhn": dann_svhn,
}
