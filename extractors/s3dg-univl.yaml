base: s3dg
about: "UniVL's rows: S3D-G, one a second (give s3dg-univl=PATH, to s3d_howto100m.pth)"
fps: 16
window: 16
fill: black
unit_length: true
