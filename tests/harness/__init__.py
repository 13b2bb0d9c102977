"""Real servers for the tests: S3, a Kubernetes control plane, kubelets, and the images they run."""
