"""The 3D ResNeXt-101 of Hara et al. (2018), with the keys of the checkpoint that HowTo100M's features come from."""

from torch import Tensor, nn

_GROUPS = 32


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, middle: int, stride: int) -> None:
        super().__init__()
        outputs = 2 * middle
        self.conv1, self.bn1 = nn.Conv3d(inputs, middle, 1, bias=False), nn.BatchNorm3d(middle)
        self.conv2 = nn.Conv3d(middle, middle, 3, stride, padding=1, groups=_GROUPS, bias=False)
        self.bn2 = nn.BatchNorm3d(middle)
        self.conv3, self.bn3 = nn.Conv3d(middle, outputs, 1, bias=False), nn.BatchNorm3d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv3d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm3d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn1(self.conv1(x)).relu()
        branch = self.bn2(self.conv2(branch)).relu()
        return (self.bn3(self.conv3(branch)) + self.downsample(x)).relu()


def _stage(inputs: int, middle: int, blocks: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        Bottleneck(inputs, middle, stride), *(Bottleneck(2 * middle, middle, 1) for _ in range(blocks - 1))
    )


class ResNeXt101(nn.Module):
    """Pixels [batch, 3, frames, height, width] to class scores. `fc` reads the 2048 features."""

    def __init__(self, num_classes: int = 400) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv3d(3, 64, 7, (1, 2, 2), padding=3, bias=False), nn.BatchNorm3d(64)
        self.pool = nn.MaxPool3d(3, 2, padding=1)
        self.layer1 = _stage(64, 128, blocks=3, stride=1)
        self.layer2 = _stage(256, 256, blocks=4, stride=2)
        self.layer3 = _stage(512, 512, blocks=23, stride=2)
        self.layer4 = _stage(1024, 1024, blocks=3, stride=2)
        self.fc = nn.Linear(2048, num_classes)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.pool(self.bn1(self.conv1(pixels)).relu())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean(dim=(2, 3, 4)))
