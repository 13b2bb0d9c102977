{{- if (.Values.alerts).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "vft.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "vft.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toJson }}
spec:
  groups:
    - name: videofinetune
      rules:
        - alert: VideoFinetuneRunFailed
          expr: increase(vft_transitions_total{phase="Failed"}[15m]) > 0
          for: 0m
          labels: {severity: warning}
          annotations: {summary: "A run has failed. kubectl get vft says why."}
        - alert: VideoFinetuneNodeExcluded
          expr: vft_excluded_nodes > 0
          for: 0m
          labels: {severity: warning}
          annotations: {summary: "Runs stay off a node that was found bad."}
        - alert: VideoFinetuneStraggler
          expr: vft_straggler_slowdown > 1
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "One rank slows its whole gang."}
        - alert: VideoFinetuneLowGoodput
          expr: vft_gpu_time_share{use="training"} < 0.8
          for: 2h
          labels: {severity: warning}
          annotations: {summary: "Under 80% of a run's GPU time has trained."}
        - alert: VideoFinetunePassesFail
          expr: increase(vft_pass_errors_total[10m]) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "The operator keeps failing to reconcile runs."}
{{- end }}
