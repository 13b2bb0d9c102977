# Helm values for H100 nodes with InfiniBand. Not tested on such nodes.
pools:
  h100:
    fabric:
      rdma: true
      # The name depends on the device plugin, such as rdma/shared_ib. `kubectl describe node` shows it.
      resources: {rdma/ib: 1}
      podTemplate:
        spec:
          containers:
            - name: trainer
              env:
                - {name: NCCL_IB_HCA, value: mlx5}
              # RDMA locks memory. A capability has no effect for a user other than root, so if the
              # container runtime's memlock limit is not unlimited, raise it there (LimitMEMLOCK=infinity).
