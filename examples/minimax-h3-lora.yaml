# Read MiniMax-H3's licence first: docs/minimax-h3.md points to it.
# Picture and sound are trained together, so captions should say what is heard too.
# The model's guidance is distilled, so it is trained with train.guidedTarget unless you say otherwise.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-minimax-h3
spec:
  model:
    source: MiniMaxAI/MiniMax-H3
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 16
    steps: 1000
  storage:
    output: s3://runs/harbour-minimax-h3
    secretName: s3-credentials
  validation:
    everySteps: 250
    prompts:
      - text: A ferry leaves the quay, and its horn sounds twice
