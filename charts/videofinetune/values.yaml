image:
  # Where `make images REGISTRY=...` put videofinetune-operator and videofinetune-trainer.
  # There is no public registry, so this must be set.
  registry: ""
  # The chart's appVersion if empty.
  tag: ""
  # As [{name: ...}]. They must exist in the operator's namespace and in each one that has runs.
  pullSecrets: []

# The namespaces whose runs are served. If empty, all are, under a ClusterRole.
namespaces: []

# Whether to make two more things that belong to no namespace: roles that let a namespace's admins and
# editors manage runs, and the PriorityClass that keeps previews from preempting anything.
# If null, they are made unless `namespaces` is set.
clusterObjects: null

# For runs that leave out compute.pool.
defaultPool: h100

# Kinds of hardware. docs/install.md describes each setting.
pools:
  h100:
    gpuResource: nvidia.com/gpu
    gpusPerNode: 8
    # A pod requests this for each of its GPUs, and more where its model needs more.
    perGpu:
      cpu: 8
      memory: 64Gi
      scratch: 8Gi
    # A Kueue LocalQueue in the run's namespace.
    queue: null
    # A Volcano Queue, in place of Kueue.
    volcanoQueue: null
    # Without a queue, a gang that has only some of its nodes after this long lets go and tries again.
    # A run with compute.minNodes tries fewer nodes after this long, also in a queue.
    placementTimeoutSeconds: 300
    # A volume that keeps models between pods, such as {persistentVolumeClaim: {claimName: models}}.
    modelCache: null
    # What only train pods get: RDMA devices, and the settings that go with them.
    fabric:
      # If true, a run's status warns when its gang falls back to TCP.
      rdma: false
      resources: {}
      podTemplate: {}
    health:
      # Floors that a gang must measure before it trains. `helm test` shows what a good node reaches.
      minTeraflops: null
      minGigabytesPerSecond: null
      # Whether a node whose GPU is steadily slower than its peers is excluded, and the gang moved.
      replaceStragglers: false
      # How long all runs stay off a bad node, and how many of the pool's may be left out at once.
      exclusionHours: 24
      maxExcludedNodes: 4
    # Merged last into encode and train pods. Our container is named "trainer".
    podTemplate:
      spec:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# The pods that need no GPU: scan and seal.
scan:
  cpu: 1
  memory: 3Gi
  # Must hold the largest single file of a Hub model.
  scratch: 12Gi
  podTemplate: {}

# A PrometheusRule with alerts, for the Prometheus Operator. `labels` are those that its ruleSelector wants.
alerts:
  enabled: false
  labels: {}

# Lets only run pods, the operator and `from` reach run pods, in each of `namespaces` or else the release's.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may read the pods' metrics, such as [{namespaceSelector: {matchLabels: ...}}].
  from: []

operator:
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
