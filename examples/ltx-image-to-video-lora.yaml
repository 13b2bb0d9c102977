# 161 frames of 512x704 at 25 fps, so each clip must last 6.5 s. The model is given its first frame.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-ltx
spec:
  model:
    source: Lightricks/LTX-Video
    task: imageToVideo
  data:
    source: s3://footage/harbour/
  train:
    steps: 2000
  storage:
    output: s3://runs/harbour-ltx
    secretName: s3-credentials
