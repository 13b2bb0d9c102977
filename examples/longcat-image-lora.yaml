# Pictures of 1024x1024. The Dev model is the one meant for fine-tuning.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: posters-longcat
spec:
  model:
    source: meituan-longcat/LongCat-Image-Dev
  data:
    source: s3://footage/posters/
  train:
    lora:
      rank: 16
    steps: 1500
  storage:
    output: s3://runs/posters-longcat
    secretName: s3-credentials
