base: s3dg-univl
about: "VideoCLIP's rows: S3D-G's joint space (give s3dg-videoclip=PATH, to s3d_howto100m.pth)"
architecture: s3dg_joint
fps: 30
window: 30
width: 512
