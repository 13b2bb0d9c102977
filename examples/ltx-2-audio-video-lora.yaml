# Picture and sound are trained together, so captions should say what is heard too.
# A clip without sound trains the picture alone.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-ltx-2
spec:
  model:
    source: Lightricks/LTX-2
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-ltx-2
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay, and its horn sounds twice
