# A character from a few dozen stills, a dozen clips and some long takes. Buckets follow the
# footage's own shapes, and a mask beside a file (a.png, a-masklabel.png) keeps the loss on the subject.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: zqx
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    triggerWord: zqx
    resolutions: [632]
    frames: [33, 81]
    sets:
      - source: s3://footage/zqx/stills/
        repeats: 4
      - source: s3://footage/zqx/clips/
      - source: s3://footage/zqx/takes/
        windows: random
        repeats: 4
        lossWeight: 0.5
  train:
    lora:
      rank: 32
    epochs: 20
    globalBatchSize: 8
  storage:
    output: s3://runs/zqx
    secretName: s3-credentials
  validation:
    everySteps: 50
    holdoutClips: 4
