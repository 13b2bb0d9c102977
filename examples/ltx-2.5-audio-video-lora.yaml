# LTX-2.5 has a distilled denoiser and a full one. The full one is trained, and the other is never fetched.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-ltx-25
spec:
  model:
    source: Lightricks/LTX-2.5-Diffusers
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-ltx-25
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay, and its horn sounds twice
