# Two nodes of eight GPUs, on a store other than AWS.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-hd
spec:
  model:
    source: zai-org/CogVideoX1.5-5B
  data:
    source: s3://footage/harbour/
    buckets:
      - frames: 81
        height: 768
        width: 1360
    fps: 16
  train:
    lora:
      rank: 128
      alpha: 128
    steps: 4000
    globalBatchSize: 16
    learningRate: 1e-4
    warmupSteps: 100
    captionDropout: 0.1
  compute:
    pool: h100
    nodes: 2
    gpusPerNode: 8
  storage:
    output: s3://runs/harbour-hd
    cache: s3://runs/cache
    endpoint: https://s3.example.com
    secretName: s3-credentials
  checkpoints:
    everySteps: 200
    everyMinutes: 30
    keepLast: 3
  validation:
    everySteps: 200
    holdoutClips: 32
    prompts:
      - text: A ferry leaves the quay
