base: s3d
about: "VideoBERT's and CBT's rows: Kinetics S3D on windows of 1.5 s"
fps: 20
window: 30
fill: black
unit_length: true
