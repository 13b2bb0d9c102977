# Teaches Argo CD the health of a VideoFinetune and of a VideoFinetuneSweep:
#   kubectl patch configmap argocd-cm --namespace argocd --type merge --patch-file examples/gitops/argocd-cm.yaml
data:
  resource.customizations.health.videofinetune.dev_VideoFinetune: &health |
    local status = obj.status
    if status == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "The operator has not yet seen this spec."}
    end
    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
    end
    local health = "Progressing"
    if holds.Stalled then
      health = "Degraded"
    elseif holds.Suspended then
      health = "Suspended"
    elseif holds.Ready then
      health = "Healthy"
    end
    return {status = health, message = status.message}
  resource.customizations.health.videofinetune.dev_VideoFinetuneSweep: *health
