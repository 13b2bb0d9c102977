# The least that a run needs. Frames, size, frame rate and LoRA targets come from the model:
# 49 frames of 480x720 at 8 fps, so each clip must last 6.2 s.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour
spec:
  model:
    source: zai-org/CogVideoX-5b
  data:
    source: s3://footage/harbour/ # ferry.mp4 with ferry.txt, and so on
  train:
    steps: 2000
  storage:
    output: s3://runs/harbour
    secretName: s3-credentials
  validation:
    everySteps: 500
    prompts:
      - text: A ferry leaves the quay
