# For the clip a.mp4, control/a.mp4 has its depth, poses or edges.
# A mask in control_masks/ and pictures in references/ are optional.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-vace
spec:
  model:
    source: Wan-AI/Wan2.1-VACE-14B-diffusers
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-vace
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
        controlVideo: s3://footage/prompts/ferry-depth.mp4
