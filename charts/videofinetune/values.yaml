# docs/install.md is the reference for these values.

image:
  # Required: the REGISTRY that you gave to `make push`. There is no public registry.
  registry: ""
  # The tag of both images. If empty, the chart's appVersion is used.
  tag: ""
  # A digest (sha256:...) pins an image, even if its tag is moved.
  digests: {operator: "", trainer: ""}
  # The pull policy of all pods. If empty, Kubernetes' default is used.
  pullPolicy: ""
  # Pull Secrets, as [{name: ...}]. They must exist in the release's namespace and in each namespace that has runs.
  pullSecrets: []

# Labels for every object that the chart makes, and for the operator's pods.
commonLabels: {}

# The namespaces that the operator serves. If empty, the operator serves all namespaces.
namespaces: []

# Whether the chart makes the cluster-wide user roles and the PriorityClass for samples. With `namespaces` set, this
# value also decides whether the operator may read nodes. null means true unless `namespaces` is set.
clusterObjects: null

# The pool of runs that do not set compute.pool.
defaultPool: h100

# Each pool describes one kind of GPU node.
pools:
  h100:
    gpuResource: nvidia.com/gpu
    gpusPerNode: 8
    # Optional settings, with example values:
    # gpuClaimTemplate: one-gpu
    # gpuType: H100
    # image: registry.example.com/team/videofinetune-trainer:with-efa
    # serviceAccountName: trainer
    # storage: {endpoint: "https://s3.example.com", region: main, addressingStyle: path, secretName: s3, cache: "s3://cache"}
    # price: {perGpuHour: 2.5, currency: USD}
    # limits: {namespaces: [video], queues: [training], queuePriorities: [], priorityClasses: [], maxNodes: 8}

    # What a pod requests for each of its GPUs. A pod requests more memory or disk if its model needs more.
    perGpu:
      cpu: 8
      memory: 64Gi
      scratch: 8Gi
    # The Kueue LocalQueue that admits GPU pods. The queue must exist in the run's namespace.
    queue: null
    # The Volcano Queue that admits GPU pods, in place of a Kueue queue.
    volcanoQueue: null
    # How long a run holds some of its nodes while it waits for the rest. `helm test` waits as long for a second node.
    placementTimeoutSeconds: 300
    # A volume that keeps models between pods, such as {persistentVolumeClaim: {claimName: models}}.
    modelCache: null
    # The network between nodes. Only train pods get these devices and settings.
    fabric:
      # If true, falling back to TCP puts a warning in a run's status and fails `helm test`.
      rdma: false
      # The RDMA devices of a whole node, such as {rdma/ib: 1}.
      resources: {}
      # Under DRA, the ResourceClaimTemplates of the RDMA devices.
      # claimTemplates: [all-rdma-devices]
      podTemplate: {}
    # docs/node-health.md explains these settings.
    health:
      # The minimum speeds of each GPU and of the network. `helm test` shows what a good node reaches.
      minTeraflops: null
      minGigabytesPerSecond: null
      # If true, a node whose GPU is steadily slower than its peers is excluded, and the run moves.
      replaceStragglers: false
      # How long all runs stay off a bad node.
      exclusionHours: 24
      # How many of the pool's nodes may be excluded at once.
      maxExcludedNodes: 4
      # The node label by which pods are kept off an excluded node.
      # nodeLabel: kubernetes.io/hostname
    # A template that is merged into caption, encode, train and sample pods. Their container is named "trainer".
    podTemplate:
      spec:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}

# The pods that need no GPU: scan, analyze, seal and finish pods, and the pod that records a sweep's results.
scan:
  cpu: 1
  memory: 3Gi
  # The local disk, which must hold the largest single file of a model from the Hugging Face Hub.
  scratch: 12Gi
  podTemplate: {}

# The operator posts to a URL when a run ends. Give either the URL, or a Secret in the release's namespace that has
# the URL under the key `url`.
webhook:
  url: ""
  secretName: ""

# PodMonitors for the operator and the pods of runs. `labels` must match your Prometheus's podMonitorSelector.
podMonitors:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar, with the label grafana_dashboard and any in `labels`.
dashboard:
  enabled: false
  labels: {}
  # If empty, the ConfigMap goes into the release's namespace.
  namespace: ""

# A PrometheusRule with alerts. `labels` must match your Prometheus's ruleSelector.
alerts:
  enabled: false
  labels: {}

# Only train pods can reach the pods of a run, apart from the read-only port of their progress and metrics.
networkPolicy:
  enabled: true
  # NetworkPolicy peers that may read that port besides the operator, such as [{namespaceSelector: {matchLabels: ...}}].
  # If this is empty and podMonitors are enabled, every pod of the cluster may read it.
  from: []

operator:
  # With several replicas, one is elected leader and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  # The operator's environment variables, as [{name: ..., value: ...}].
  env: []
