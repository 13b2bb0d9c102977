{{- if (.Values.networkPolicy).enabled }}
{{- range $namespace := .Values.namespaces | default (list .Release.Namespace) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Namespace }}-{{ $.Release.Name }}-runs
  namespace: {{ quote $namespace }}
  labels: {{- include "vft.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: videofinetune.dev/run, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {videofinetune.dev/stage: train}
    - ports: [{port: progress}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "vft.selector" $ | nindent 14 }}
        {{- range $.Values.networkPolicy.from }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
