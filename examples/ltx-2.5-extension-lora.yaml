# Learns to continue a video from its last second. It needs only ordinary clips.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-extension
spec:
  model:
    source: Lightricks/LTX-2.5-Diffusers
    task: videoExtension
    givenFrames: 25
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-extension
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: The ferry turns towards the open sea
        video: s3://footage/prompts/ferry.mp4
