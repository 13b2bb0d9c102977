# Teaches Wan the choices that viewers made between its samples. The table has the columns
# chosen, rejected and caption. docs/preferences.md says how to put your own fine-tune beneath it.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: taste
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    source: s3://footage/taste/choices.csv
  train:
    preference: {}
    lora:
      rank: 32
    steps: 300
    globalBatchSize: 16
  storage:
    output: s3://runs/taste
    secretName: s3-credentials
  validation:
    everySteps: 50
    holdoutClips: 16
