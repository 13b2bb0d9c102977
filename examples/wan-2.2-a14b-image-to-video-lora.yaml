# One run trains one expert. Apply it again with lowNoise, another name and another output for the other;
# that run finds its latents in the cache.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-wan-high
spec:
  model:
    source: Wan-AI/Wan2.2-I2V-A14B-Diffusers
    expert: highNoise
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    steps: 2000
  storage:
    output: s3://runs/harbour-wan-high
    secretName: s3-credentials
