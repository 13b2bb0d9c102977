apiVersion: v2
name: videofinetune
description: Turns a VideoFinetune resource into multi-node fine-tuning of a video diffusion model.
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.31.0-0"
