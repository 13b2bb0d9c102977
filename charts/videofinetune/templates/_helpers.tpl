{{- define "vft.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") }}
{{- end }}

{{- define "vft.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vft.labels" -}}
{{ include "vft.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root context and "operator" or "trainer". */}}
{{- define "vft.image" -}}
{{- $root := first . -}}
{{- $registry := required "Set image.registry to where `make images` put the images." $root.Values.image.registry -}}
{{ printf "%s/videofinetune-%s:%s" ($registry | default "" | trimSuffix "/") (last .) ($root.Values.image.tag | default $root.Chart.AppVersion) }}
{{- end }}

{{/* Not empty if the chart may make its user roles and its PriorityClass. */}}
{{- define "vft.clusterObjects" -}}
{{- $choice := .Values.clusterObjects -}}
{{ if ternary $choice (empty .Values.namespaces) (kindIs "bool" $choice) }}yes{{ end }}
{{- end }}

{{- define "vft.previewPriorityClass" -}}
{{ printf "%s-%s-preview" .Release.Namespace .Release.Name }}
{{- end }}

{{- define "vft.excludedNodes" -}}
{{ printf "%s-excluded-nodes" .Release.Name }}
{{- end }}

{{/* The operator's config file. */}}
{{- define "vft.config" -}}
{{- if not (hasKey .Values.pools .Values.defaultPool) }}
{{- fail (printf "defaultPool is %s, which is not one of the pools." .Values.defaultPool) }}
{{- end }}
{{- $images := dict "trainerImage" (include "vft.image" (list . "trainer")) "imagePullSecrets" .Values.image.pullSecrets -}}
{{- $_ := set $images "excludedNodes" (dict "namespace" .Release.Namespace "name" (include "vft.excludedNodes" .)) }}
{{- if include "vft.clusterObjects" . }}
{{- $_ := set $images "previewPriorityClass" (include "vft.previewPriorityClass" .) }}
{{- end -}}
{{ merge $images (pick .Values "namespaces" "defaultPool" "pools" "scan") | toPrettyJson }}
{{- end }}
