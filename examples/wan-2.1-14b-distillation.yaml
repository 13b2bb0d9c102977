# A student that samples in four steps without guidance, on one node. Student, critic and teacher share
# one copy of the frozen weights, and the data is a text file with a prompt on each line.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: four-steps
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
  data:
    source: s3://footage/prompts/all.txt
  train:
    distillation:
      steps: 4
    steps: 1000
    globalBatchSize: 8
  compute:
    samplePods: 2
  storage:
    output: s3://runs/four-steps
    secretName: s3-credentials
  validation:
    everySteps: 50
    prompts:
      - text: A ferry leaves a misty harbour at dawn, and gulls circle above it.
      - text: A dancer spins across a wet street at night, lit by neon signs.
    rendering:
      seeds: [0, 1, 2, 3]
