apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "vft.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vft.labels" . | nindent 4 }}
spec:
  # There is no leader election. Training goes on while the operator is away.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "vft.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "vft.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "vft.config" . | sha256sum }}
    spec:
      serviceAccountName: {{ include "vft.name" . }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "vft.image" (list . "operator") | quote }}
          args:
            - /etc/vft/config.json
            - --liveness=http://0.0.0.0:8080/healthz
            - --metrics=http://0.0.0.0:9090
          ports:
            - {name: metrics, containerPort: 9090}
            - {name: health, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.operator.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/vft}
      volumes:
        - name: config
          configMap:
            name: {{ include "vft.name" . }}
