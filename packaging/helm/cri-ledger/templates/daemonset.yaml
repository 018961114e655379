{{- $mode := include "cri-ledger.mode" . }}
{{- $metrics := and (or .Values.metrics.enabled .Values.podMonitor.enabled) (ne $mode "off") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "cri-ledger.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "cri-ledger.selector" . | nindent 6 }}
  minReadySeconds: {{ .Values.rollout.minReadySeconds }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.rollout.maxUnavailable }}
  template:
    metadata:
      labels: {{- include "cri-ledger.selector" . | nindent 8 }}
    spec:
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- if .Values.startupTaint }}
      tolerations: {{ append .Values.tolerations (dict "key" .Values.startupTaint "operator" "Exists") | toJson }}
      serviceAccountName: {{ .Release.Name }}
      {{- else }}
      tolerations: {{ toJson .Values.tolerations }}
      automountServiceAccountToken: false
      {{- end }}
      # It reaches the node's files and systemd through /proc/1/root, and needs no network plugin.
      hostPID: true
      hostNetwork: true
      containers:
        - name: cri-ledger
          image: {{ required "set image to the name and tag under which you have pushed it" .Values.image | quote }}
          args:
            - __daemonset
            - --reset
            {{- if $metrics }}
            - --metrics-address=[$(NODE_IP)]:{{ .Values.metrics.port }}
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            {{- if or (has $key (list "mode" "config" "force" "dry-run")) (and $metrics (eq $key "metrics-address")) }}
            {{- fail (printf "settings.%s is the chart's to set: see its other values" $key) }}
            {{- end }}
            {{- /* toJson keeps a large number whole, and the kubelet would expand $(NAME). */}}
            - {{ printf "--%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) | replace "$" "$$" | quote }}
            {{- end }}
          env:
            - {name: MODE, value: {{ quote $mode }}}
            - {name: FORCE, value: {{ quote .Values.force }}}
            - {name: STARTUP_TAINT, value: {{ quote .Values.startupTaint }}}
            - {name: CRI_LEDGER_NODE_PREFIX, value: {{ quote .Values.prefix }}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          {{- if $metrics }}
          # The proxy listens there, in the network that the pod shares with the node.
          ports: [{name: metrics, containerPort: {{ .Values.metrics.port }}}]
          {{- end }}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.resources }}
          readinessProbe:
            exec:
              command: [/usr/local/bin/cri-ledger, __ready]
            periodSeconds: 10
            timeoutSeconds: 60
            failureThreshold: 1
