about: SigLIP B/16 (2D, with a text tower)
library: transformers
weights: google/siglip-base-patch16-224
revision: 7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed
fps: 1
size: 224
fit: squash
resample: bicubic
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
width: 768
half_precision: true
text:
  length: 64
  pad: </s>
  drop: /<>  # the model was trained without punctuation, and tokenizer.json misses these three
