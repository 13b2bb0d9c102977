{{/*
`helm upgrade --reuse-values` leaves out every value that the installed release did not have, so no template may
rely on values.yaml for a value's default.
*/}}

{{- define "vft.name" -}}
{{ printf "%s-operator" (.Release.Name | trunc 54 | trimSuffix "-") }}
{{- end }}

{{- define "vft.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The chart's own labels win over commonLabels, since selectors depend on them. */}}
{{- define "vft.labels" -}}
{{- $release := dict "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service -}}
{{ merge (include "vft.selector" . | fromYaml) $release (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* Takes the root context and more labels, such as those by which Prometheus finds an object. Gives JSON. */}}
{{- define "vft.labelsWith" -}}
{{ merge (include "vft.labels" (first .) | fromYaml) (last . | default dict) | toJson }}
{{- end }}

{{/* Takes the root context and "operator" or "trainer". */}}
{{- define "vft.image" -}}
{{- $root := first . -}}
{{- $image := $root.Values.image -}}
{{- $registry := required "Set image.registry to where `make images` put the images." $image.registry -}}
{{ printf "%s/videofinetune-%s:%s" ($registry | default "" | trimSuffix "/") (last .) ($image.tag | default $root.Chart.AppVersion) }}
{{- with get ($image.digests | default dict) (last .) }}@{{ . }}{{ end }}
{{- end }}

{{/* Not empty if the chart may make its user roles and its PriorityClass, and let the operator read nodes. */}}
{{- define "vft.clusterObjects" -}}
{{- $choice := .Values.clusterObjects -}}
{{ if ternary $choice (empty .Values.namespaces) (kindIs "bool" $choice) }}yes{{ end }}
{{- end }}

{{/* Not empty if the operator has more than one replica, which then elect a leader. */}}
{{- define "vft.hasStandby" -}}
{{ if gt (int (.Values.operator).replicas) 1 }}yes{{ end }}
{{- end }}

{{/* Not empty if the operator makes a NetworkPolicy for each run, because the chart cannot know their namespaces. */}}
{{- define "vft.hasPolicyPerRun" -}}
{{ if and (.Values.networkPolicy).enabled (empty .Values.namespaces) }}yes{{ end }}
{{- end }}

{{/* The NetworkPolicy peers that may reach a run pod's progress port, as a JSON list. */}}
{{- define "vft.progressReaders" -}}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) -}}
{{- $operator := dict "namespaceSelector" $namespace "podSelector" (dict "matchLabels" (include "vft.selector" . | fromYaml)) -}}
{{- $scrapers := .Values.networkPolicy.from | default list -}}
{{- /* PodMonitors ask for a scraper, and the chart cannot know where it runs. */ -}}
{{- if and (empty $scrapers) (.Values.podMonitors).enabled -}}
{{- $scrapers = list (dict "namespaceSelector" dict) -}}
{{- end -}}
{{ prepend $scrapers $operator | toJson }}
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
{{- $config := dict "trainerImage" (include "vft.image" (list . "trainer")) "imagePullSecrets" (.Values.image.pullSecrets | default list) -}}
{{- $_ := set $config "excludedNodes" (dict "namespace" .Release.Namespace "name" (include "vft.excludedNodes" .)) }}
{{- if include "vft.clusterObjects" . }}
{{- $_ := set $config "previewPriorityClass" (include "vft.previewPriorityClass" .) }}
{{- end }}
{{- with .Values.image.pullPolicy }}
{{- $_ := set $config "imagePullPolicy" . }}
{{- end }}
{{- if include "vft.hasStandby" . }}
{{- $_ := set $config "lease" (dict "namespace" .Release.Namespace "name" (include "vft.name" .)) }}
{{- end }}
{{- if include "vft.hasPolicyPerRun" . }}
{{- $_ := set $config "networkPolicy" (dict "from" (include "vft.progressReaders" . | fromJsonArray)) }}
{{- end -}}
{{ merge $config (pick .Values "namespaces" "defaultPool" "pools" "scan") | toPrettyJson }}
{{- end }}
