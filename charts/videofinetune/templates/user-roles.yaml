{{- /* These add runs and sweeps to what Kubernetes' own view, edit and admin roles allow. */ -}}
{{- if include "vft.clusterObjects" . }}
{{- $writes := list "create" "update" "patch" "delete" "deletecollection" }}
{{- range $role, $verbs := dict "view" (list "get" "list" "watch") "edit" $writes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ printf "%s-%s-%s" $.Release.Namespace $.Release.Name $role | quote }}
  labels:
    {{- include "vft.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [videofinetune.dev], resources: [videofinetunes, videofinetunesweeps], verbs: {{ toJson $verbs }}}
{{- end }}
{{- end }}
