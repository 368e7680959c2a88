about: SigLIP 2 B/16 (2D, with a multilingual text tower)
library: transformers
weights: google/siglip2-base-patch16-224
revision: 75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2
fps: 1
size: 224
fit: squash
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
width: 768
half_precision: true
text:
  length: 64
  pad: <pad>
  lowercase: true  # as the model was trained; tokenizer.json keeps the case
