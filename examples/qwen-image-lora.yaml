# Pictures of 1024x1024, each with its caption in a .txt file.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: posters-qwen
spec:
  model:
    source: Qwen/Qwen-Image
  data:
    source: s3://footage/posters/
  train:
    lora:
      rank: 16
    steps: 1500
  storage:
    output: s3://runs/posters-qwen
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
