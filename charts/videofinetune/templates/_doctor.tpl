{{/* Takes the root context and a pool's name, which may hold any character. */}}
{{- define "vft.doctorName" -}}
{{- $pool := regexReplaceAll "[^a-z0-9]+" (lower (last .)) "-" | trunc 100 | trimAll "-" -}}
{{- $suffix := ternary "" (printf "-%s" (last . | sha256sum | trunc 6)) (eq $pool (last .)) -}}
{{ printf "%s-doctor-%s%s" (first .).Release.Name $pool $suffix | quote }}
{{- end }}

{{/* A pod like a run's, before its pool's template. Takes root, gpus, resource and cpu. */}}
{{- define "vft.doctorPod" -}}
metadata:
  labels:
    app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
    app.kubernetes.io/component: doctor
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  imagePullSecrets: {{ toJson .root.Values.image.pullSecrets }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: trainer
      image: {{ include "vft.image" (list .root "trainer") | quote }}
      command: [vft, doctor, --gpus, {{ quote .gpus }}]
      env:
        - {name: HOME, value: /scratch}
        - name: VFT_CPUS
          valueFrom: {resourceFieldRef: {resource: requests.cpu}}
      resources:
        requests:
          cpu: {{ quote .cpu }}
          memory: {{ printf "%dGi" (add 2 (mul 6 .gpus)) }}
        {{- if .gpus }}
        limits:
          {{ quote .resource }}: {{ .gpus }}
        {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
      volumeMounts:
        - {name: scratch, mountPath: /scratch}
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
  volumes:
    - {name: scratch, emptyDir: {}}
    - {name: tmp, emptyDir: {}}
    - {name: shm, emptyDir: {medium: Memory, sizeLimit: 16Gi}}
{{- end }}

{{/*
Takes a pool's fabric, and gives what of it decides whether a train pod can use RDMA: its devices and its
privileges. The rest is left out, because a sidecar would keep the test from ending.
*/}}
{{- define "vft.doctorFabric" -}}
{{- $spec := (.podTemplate | default dict).spec | default dict -}}
{{- $trainer := dict "name" "trainer" -}}
{{- range $spec.containers -}}
  {{- if eq .name "trainer" }}{{ $trainer = pick . "name" "securityContext" }}{{ end -}}
{{- end -}}
{{- with .resources }}{{ $_ := set $trainer "resources" (dict "limits" .) }}{{ end -}}
{{ dict "spec" (set (pick $spec "securityContext") "containers" (list $trainer)) | toJson }}
{{- end }}

{{/*
Lays `theirs` over `ours` by the operator's rules (vft_operator/merge.py), and gives {"value": ...} as JSON.
Helm's own merge would replace our container with the few fields that a pool gives it.
*/}}
{{- define "vft.merge" -}}
{{- $result := .theirs -}}
{{- if kindIs "map" .theirs -}}
  {{- $result = ternary .ours dict (kindIs "map" .ours) | deepCopy -}}
  {{- range $key, $value := .theirs -}}
    {{- if kindIs "invalid" $value -}}
      {{- $_ := unset $result $key -}}
    {{- else -}}
      {{- $_ := set $result $key (include "vft.merge" (dict "ours" (get $result $key) "theirs" $value) | fromJson).value -}}
    {{- end -}}
  {{- end -}}
{{- else if and (kindIs "slice" .ours) (kindIs "slice" .theirs) -}}
  {{- $all := concat .ours .theirs -}}
  {{- $by := "" -}}
  {{- range $key := list "name" "mountPath" -}}
    {{- $everywhere := true -}}
    {{- range $all }}{{ $everywhere = and $everywhere (kindIs "map" .) (hasKey . $key) }}{{ end -}}
    {{- if $everywhere }}{{ $by = $key }}{{ end -}}
  {{- end -}}
  {{- if $by -}}
    {{- $names := list -}}
    {{- $items := dict -}}
    {{- range $item := $all -}}
      {{- $name := get $item $by -}}
      {{- $names = append $names $name -}}
      {{- $_ := set $items $name (include "vft.merge" (dict "ours" (get $items $name) "theirs" $item) | fromJson).value -}}
    {{- end -}}
    {{- $result = list -}}
    {{- range uniq $names }}{{ $result = append $result (get $items .) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{ dict "value" $result | toJson }}
{{- end }}
