# All 14 billion weights, at 81 frames of 480x832. A checkpoint is 171 GB, which the ranks share.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-full
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    source: s3://footage/harbour/
  train:
    mode: full
    steps: 4000
    warmupSteps: 100
    schedule:
      shape: cosine
    captionDropout: 0.1
    zero:
      stage: 3
  compute:
    nodes: 4
  storage:
    output: s3://runs/harbour-wan-full
    secretName: s3-credentials
