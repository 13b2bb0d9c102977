apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "vft.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vft.labels" . | nindent 4 }}
data:
  config.json: |
    {{- include "vft.config" . | nindent 4 }}
