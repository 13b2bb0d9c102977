# A character that stays out of other prompts: wherever a caption has "woman" in the trigger word's
# place, the LoRA must go on predicting what the base model does.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: zqx-preserved
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    triggerWord: zqx
    sets:
      - source: s3://footage/zqx/stills/
        mirror: true
        repeats: 4
      - source: s3://footage/zqx/clips/
        captionDropout: 0.1
  train:
    lora:
      rank: 32
    preservation:
      classWord: woman
    steps: 600
    globalBatchSize: 8
  storage:
    output: s3://runs/zqx-preserved
    secretName: s3-credentials
  validation:
    everySteps: 100
    holdoutClips: 4
    prompts:
      - text: "[trigger] reads on a ferry"
      - text: a woman reads on a ferry
