# For the edited picture a.png, a.txt has the instruction, and control/a.png the picture before.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: posters-longcat-edit
spec:
  model:
    source: meituan-longcat/LongCat-Image-Edit
  data:
    source: s3://footage/poster-edits/
  train:
    lora:
      rank: 16
    steps: 1500
  storage:
    output: s3://runs/posters-longcat-edit
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: Turn this photograph into a poster
        references: [s3://footage/prompts/quay.png]
