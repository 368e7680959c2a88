about: X-CLIP B/32 trained on Kinetics-400 (3D)
library: transformers
weights: microsoft/xclip-base-patch32
revision: a2e27a78a2b5d802e894b8a1ef14f3a8ce490963
fps: 4
window: 8
size: 224
width: 512
half_precision: true
