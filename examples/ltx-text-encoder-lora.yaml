# A LoRA of T5 is trained too, at a lower rate, which helps a new word to take hold.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-ltx-t5
spec:
  model:
    source: Lightricks/LTX-Video-0.9.5
  data:
    source: s3://footage/harbour/
    triggerWord: hrbr
  train:
    textEncoder:
      learningRate: 2.0e-5
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-ltx-t5
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: hrbr, a ferry leaves the quay
