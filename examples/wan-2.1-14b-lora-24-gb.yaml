# Wan 14B on one card of 24 GB. Its frozen blocks and activations are streamed from host
# memory, which needs no setting. The int8 base halves what the host must hold, at a small error.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-small
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 1000
    basePrecision: int8
  compute:
    gpusPerNode: 1
    gpuType: RTX-4090
  storage:
    output: s3://runs/harbour-wan-small
    secretName: s3-credentials
