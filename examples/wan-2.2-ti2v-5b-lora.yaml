# 121 frames of 704x1280 at 24 fps, so each clip must last 5.1 s.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-5b
spec:
  model:
    source: Wan-AI/Wan2.2-TI2V-5B-Diffusers
  data:
    source: s3://footage/harbour/
  train:
    steps: 2000
  storage:
    output: s3://runs/harbour-wan-5b
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
