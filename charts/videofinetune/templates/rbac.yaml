apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "vft.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vft.labels" . | nindent 4 }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := printf "%s-%s" $.Release.Namespace (include "vft.name" $) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "vft.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [videofinetune.dev], resources: [videofinetunes], verbs: [get, list, watch, delete]}
  - {apiGroups: [videofinetune.dev], resources: [videofinetunes/status], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "vft.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "vft.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
