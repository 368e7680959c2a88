base: resnet152
about: "HowTo100M's 2D rows: ResNet-152 on uncropped frames"
fit: short_side
resize: null
unit_length: true
