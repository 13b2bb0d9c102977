# Each clip is conditioned on its own first and last frame.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-flf
spec:
  model:
    source: Wan-AI/Wan2.1-FLF2V-14B-720P-diffusers
  data:
    source: s3://footage/harbour/
    resolutions: [624]
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-wan-flf
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
        image: s3://footage/prompts/quay.png
        lastImage: s3://footage/prompts/open-sea.png
