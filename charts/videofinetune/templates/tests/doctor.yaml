{{- /* `helm test` runs `vft doctor` on one whole node of each pool. */ -}}
{{- range $name, $pool := .Values.pools }}
{{- $gpus := int $pool.gpusPerNode }}
{{- $ours := include "vft.doctorPod" (dict "root" $ "gpus" $gpus "resource" ($pool.gpuResource | default "nvidia.com/gpu") "cpu" (dig "perGpu" "cpu" 1 $pool)) | fromYaml }}
{{- $merged := include "vft.merge" (dict "ours" $ours "theirs" ($pool.podTemplate | default dict)) | fromJson }}
{{- if and $gpus $pool.fabric }}
{{- $merged = include "vft.merge" (dict "ours" $merged.value "theirs" (include "vft.doctorFabric" $pool.fabric | fromJson)) | fromJson }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "vft.doctorName" (list $ $name) }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ dig "metadata" "labels" dict $merged.value | toJson }}
  annotations: {{ merge $hook (dig "metadata" "annotations" dict $merged.value) | toJson }}
spec: {{ toJson $merged.value.spec }}
{{- end }}
