# Learns to make the video between a first and a last picture. It needs only ordinary clips.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-keyframes
spec:
  model:
    source: Lightricks/LTX-2.5-Diffusers
    task: firstLastFrameToVideo
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-keyframes
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
        image: s3://footage/prompts/quay.png
        lastImage: s3://footage/prompts/open-sea.png
