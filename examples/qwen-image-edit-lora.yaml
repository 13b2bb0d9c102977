# For the edited picture a.png, a.txt has the instruction, and control/a.png the picture before.
# Several references are control/a_0.png, control/a_1.png and so on.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: posters-qwen-edit
spec:
  model:
    source: Qwen/Qwen-Image-Edit-2511
  data:
    source: s3://footage/poster-edits/
  train:
    lora:
      rank: 16
    steps: 1500
  storage:
    output: s3://runs/posters-qwen-edit
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: Turn this photograph into a poster
        references: [s3://footage/prompts/quay.png]
