# Nine LoRAs of Wan 2.1 14B, of which three go past step 200 and one past step 600. See docs/sweeps.md.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetuneSweep
metadata:
  name: harbour
spec:
  template:
    model:
      source: Wan-AI/Wan2.1-T2V-14B-Diffusers
    data:
      source: s3://my-footage/harbour/
    train:
      steps: 1800
      globalBatchSize: 8
      schedule: {shape: cosine}
    validation:
      holdoutClips: 32
    storage:
      output: s3://my-runs/harbour-sweep
      secretName: s3-credentials
  parameters:
    train.learningRate: {min: 1.0e-5, max: 1.0e-3, scale: log}
    train.lora.rank: {values: [16, 64]}
  maxTrials: 9
  parallelism: 3
  budgetGpuHours: 400
  halving: {firstStep: 200, factor: 3}
