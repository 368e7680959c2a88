about: HowTo100M's 2D and 3D rows (give howto100m=PATH, to resnext101.pth)
cards: [resnet152-howto100m, resnext101]
