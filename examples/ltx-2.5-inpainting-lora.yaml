# Learns to repaint what is white in a mask. Each clip's mask is in control_masks/, under the clip's name.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-inpainting
spec:
  model:
    source: Lightricks/LTX-2.5-Diffusers
    task: videoInpainting
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-inpainting
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A red ferry leaves the quay
        video: s3://footage/prompts/ferry.mp4
        controlMask: s3://footage/prompts/ferry-mask.mp4
