# Learns to turn depth maps into footage. Each clip's depth map is in control/, under the clip's name.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: depth-to-harbour
spec:
  model:
    source: diffusers/LTX-2.3-Diffusers
    task: videoToVideo
    referenceDownscale: 2
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/depth-to-harbour
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
        controlVideo: s3://footage/prompts/ferry-depth.mp4
