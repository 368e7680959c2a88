# MIL-NCE (Miech et al. 2020) over SigLIP's rows and frozen text tower. docs/training.md explains each setting.
about: MIL-NCE on SigLIP rows; starts from the zero-shot model, and suits a CPU
data:
  extractor: siglip
  positives: 4
  captions: 1
model:
  width: 128
  layers: 1
  heads: 4
  max_rows: 16
  temperature: 0.02
objectives:
  milnce: 1
train:
  batch_size: 256
  epochs: 10
  min_steps: 300
  learning_rate: 0.0001
