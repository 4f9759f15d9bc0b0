"""efficientnet-pytorch's networks, with the padding and epsilon that timm's ImageNet weights assume."""

from efficientnet_pytorch import EfficientNet
from torch import nn


def build_efficientnet(variant: str, outputs: int) -> nn.Module:
    network = EfficientNet.from_name(
        f"efficientnet-{variant}", num_classes=outputs, batch_norm_epsilon=1e-5, batch_norm_momentum=0.9
    )
    for module in list(network.modules()):
        if isinstance(module, nn.Conv2d):
            module.static_padding = nn.Identity()
            module.padding = (module.kernel_size[0] // 2, module.kernel_size[1] // 2)
        if hasattr(module, "_swish"):
            module._swish = nn.SiLU()  # one fused kernel, and it exports
    return network
