{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "cri-ledger.labels" . | fromYaml) .Values.dashboard.labels | toJson }}
data:
  cri-ledger.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
