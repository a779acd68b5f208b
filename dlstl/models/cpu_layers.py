"""Two of torch's layers, in the forms that a CPU computes fastest. Only the rounding of results differs."""

import torch
from torch import Tensor, nn

from dlstl.models import winograd

_NARROW = 7  # the widest map that is worth rearranging
_FEWEST_IMAGES = 8
_FEWEST_ROWS = 128


def rearrange_layers(net: nn.Module) -> None:
    if torch.backends.mkldnn.is_available():
        for layer in net.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = PointwiseLinear
            elif type(layer) is nn.Conv2d and _is_plain(layer):
                layer.__class__ = TiledConv2d if _is_3_by_3(layer) else NarrowConv2d


def _is_plain(layer: nn.Conv2d) -> bool:
    return layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _is_3_by_3(layer: nn.Conv2d) -> bool:
    return layer.kernel_size == (3, 3) and layer.stride == layer.padding == layer.dilation == (1, 1)


class NarrowConv2d(nn.Conv2d):
    """oneDNN fills its registers along the last axis, of which a net's deep maps have only two or four places.

    So the batch becomes that axis, in a 3-D convolution of one volume.
    """

    def forward(self, maps: Tensor) -> Tensor:
        if maps.is_cpu and torch.is_autocast_enabled("cpu") and (min(maps.shape[2:]) < 2 or max(maps.shape[2:]) < 3):
            with torch.autocast("cpu", enabled=False):  # on maps this small, oneDNN's bf16 gradients can be wrong
                return super().forward(maps.float()).to(torch.get_autocast_dtype("cpu"))
        if maps.shape[3] > _NARROW * self.stride[1] or len(maps) < _FEWEST_IMAGES or not maps.is_cpu:
            return super().forward(maps)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else maps.dtype
        volume = maps.permute(1, 2, 3, 0)[None].to(dtype).contiguous(memory_format=torch.channels_last_3d)
        weight = self.weight.to(dtype).permute(0, 2, 3, 1)[:, :, :, None].permute(0, 4, 1, 2, 3)
        bias = None if self.bias is None else self.bias.to(dtype)
        padding = [*map(int, self.padding), 0]
        volume = torch.mkldnn_convolution(volume, weight, bias, padding, (*self.stride, 1), (*self.dilation, 1), 1)
        return volume.squeeze(0).permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)


class TiledConv2d(NarrowConv2d):
    """In fp32, where multiplications are what takes the time, Winograd's algorithm saves most of them."""

    def forward(self, maps: Tensor) -> Tensor:
        in_fp32 = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (in_fp32 and winograd.pays(maps, self.weight)):
            return super().forward(maps)
        maps = winograd.convolve(maps, self.weight)
        return maps if self.bias is None else maps + self.bias[:, None, None]


class PointwiseLinear(nn.Linear):
    """In fp32, torch multiplies with MKL, which on AMD's chips has half the speed of oneDNN's 1 × 1 convolution."""

    def forward(self, values: Tensor) -> Tensor:
        rows = values.reshape(-1, self.in_features)
        if len(rows) < _FEWEST_ROWS or torch.is_autocast_enabled("cpu") or not values.is_cpu:
            return super().forward(values)
        strip = rows[None, None].permute(0, 3, 1, 2)
        strip = torch.mkldnn_convolution(strip, self.weight[:, :, None, None], self.bias, (0, 0), (1, 1), (1, 1), 1)
        return strip.permute(0, 2, 3, 1).reshape(*values.shape[:-1], self.out_features)
