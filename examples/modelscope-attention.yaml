# Only the UNet's attention layers, at 16 frames of 256x256. Check the licence of these weights.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-modelscope
spec:
  model:
    source: ali-vilab/text-to-video-ms-1.7b
  data:
    source: s3://footage/harbour/
  train:
    mode: full
    modules: [attn1, attn2]
    steps: 5000
  storage:
    output: s3://runs/harbour-modelscope
    secretName: s3-credentials
