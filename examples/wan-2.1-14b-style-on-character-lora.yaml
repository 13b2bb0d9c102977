# A style on top of the character of wan-2.1-14b-character-lora.yaml, whose LoRA stays frozen.
# The export is one LoRA of rank 64 that has both.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: zqx-noir
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
    adapters:
      - source: s3://runs/zqx/exports/final
  data:
    source: s3://footage/noir/
    triggerWord: nvr
  train:
    lora:
      rank: 32
    steps: 1000
    globalBatchSize: 8
  storage:
    output: s3://runs/zqx-noir
    secretName: s3-credentials
  validation:
    everySteps: 250
    holdoutClips: 4
    prompts:
      - text: "[trigger], zqx walks down a wet street at night"
