# 121 frames of 480x848 at 24 fps, so each clip must last 5.1 s.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-hunyuan
spec:
  model:
    source: hunyuanvideo-community/HunyuanVideo-1.5-Diffusers-480p_t2v
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-hunyuan
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
