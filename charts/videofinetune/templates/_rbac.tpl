{{/*
A role and its binding to the operator's service account. Takes root, name, namespace, and rules as YAML.
Without a namespace they hold in the whole cluster.
*/}}
{{- define "vft.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- include "vft.grantMetadata" . | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "vft.grantMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "vft.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "vft.grantMetadata" -}}
name: {{ quote .name }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
labels: {{- include "vft.labels" .root | nindent 2 }}
{{- end }}

{{/* What the operator may do wherever there are runs. */}}
{{- define "vft.runRules" -}}
- {apiGroups: [videofinetune.dev], resources: [videofinetunes], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [videofinetune.dev], resources: [videofinetunesweeps], verbs: [get, list, watch]}
- {apiGroups: [videofinetune.dev], resources: [videofinetunes/status, videofinetunesweeps/status], verbs: [update]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, create]}
- {apiGroups: [""], resources: [events], verbs: [list, create]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list]}
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [create]}
{{- if include "vft.hasPolicyPerRun" . }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, patch]}
{{- end }}
{{- end }}

{{- define "vft.nodeRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list]}
{{- end }}

{{/* The operator makes this ConfigMap itself, so that no upgrade or rollback changes it. */}}
{{- define "vft.excludedNodesRules" -}}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [{{ include "vft.excludedNodes" . | quote }}], verbs: [get, patch]}
{{- end }}

{{- define "vft.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "vft.name" . | quote }}], verbs: [get, update]}
{{- end }}
