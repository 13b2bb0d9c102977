{{- if include "vft.clusterObjects" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "vft.previewPriorityClass" . | quote }}
  labels: {{- include "vft.labels" . | nindent 4 }}
description: For the one-GPU Jobs that render samples beside a VideoFinetune's training.
# Below any ordinary pod, but not so low that a cluster autoscaler would add no node for it.
value: -10
preemptionPolicy: Never
{{- end }}
