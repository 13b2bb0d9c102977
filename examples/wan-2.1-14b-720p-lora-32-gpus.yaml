# A batch of 4 on 32 GPUs: the 8 of each node share one clip of 75,600 tokens. That needs no setting, and
# compute.contextParallel would choose another number.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-720p
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    source: s3://footage/harbour/
    buckets:
      - frames: 81
        height: 720
        width: 1280
  train:
    lora:
      rank: 32
    steps: 2000
    globalBatchSize: 4
    timesteps:
      shift: 5
  compute:
    nodes: 4
  storage:
    output: s3://runs/harbour-wan-720p
    secretName: s3-credentials
