# A LoRA for weights that have their guidance distilled into them, which plain training would undo.
# Its samples, and its model card, use no guidance.
apiVersion: videofinetune.dev/v1alpha1
kind: VideoFinetune
metadata:
  name: harbour-guided
spec:
  model:
    source: Wan-AI/Wan2.1-T2V-14B-Diffusers
    denoiser: s3://weights/wan-2.1-14b-guidance-distilled.safetensors
  data:
    source: s3://footage/harbour/
  train:
    lora:
      rank: 32
    guidedTarget:
      scale: 3.5
    steps: 600
    globalBatchSize: 8
  storage:
    output: s3://runs/harbour-guided
    secretName: s3-credentials
  validation:
    everySteps: 100
    holdoutClips: 4
    prompts:
      - text: a ferry leaves the harbour at dusk
