# A LoRA for each of the two experts, from one cache. With highNoise or lowNoise, only that one is trained.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-a14b
spec:
  model:
    source: Wan-AI/Wan2.2-I2V-A14B-Diffusers
    expert: both
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-wan-a14b
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
        image: s3://footage/prompts/quay.png
