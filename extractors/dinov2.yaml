about: DINOv2 S/14 (2D)
library: transformers
weights: facebook/dinov2-small
revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
fps: 1
size: 224
resize: 256
resample: bicubic
width: 384
half_precision: true
