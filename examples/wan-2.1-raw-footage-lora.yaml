# Uncut films without captions. docs/footage.md explains each field of `data`.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: archive
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-1.3B-Diffusers
  data:
    source: s3://footage/archive/
    windows: shots
    maxWindows: 200
    resolutions: [632]
    frames: [33, 49, 81]
    cropBlackBars: true
    leaveOut: [black, frozen, duplicate]
    filters:
      - column: brightness
        min: 10
    captioner:
      source: Qwen/Qwen2.5-VL-7B-Instruct
  train:
    epochs: 4
  validation:
    everyEpochs: 1
    holdoutClips: 32
  storage:
    output: s3://runs/archive
    secretName: s3-credentials
