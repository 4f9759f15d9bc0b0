"""efficientnet-pytorch's networks: as they are, or with the padding and epsilon that timm's own weights assume."""

from efficientnet_pytorch import EfficientNet
from torch import nn


def build_efficientnet(variant: str, outputs: int, padding: str = "timm") -> nn.Module:
    epsilon = {"batch_norm_epsilon": 1e-5} if padding == "timm" else {}
    network = EfficientNet.from_name(f"efficientnet-{variant}", num_classes=outputs, batch_norm_momentum=0.9, **epsilon)
    for module in list(network.modules()):
        if isinstance(module, nn.Conv2d) and padding == "timm":
            module.static_padding = nn.Identity()
            module.padding = (module.kernel_size[0] // 2, module.kernel_size[1] // 2)
        if hasattr(module, "_swish"):
            module._swish = nn.SiLU()  # one fused kernel, and it exports
    return network
