{{- define "cri-ledger.selector" -}}
app.kubernetes.io/name: cri-ledger
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cri-ledger.labels" -}}
{{ include "cri-ledger.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* YAML reads a bare off as false. */}}
{{- define "cri-ledger.mode" -}}
{{ .Values.mode | toString | replace "false" "off" | required "set mode to off, observe or enforce; begin with off, which only copies files" }}
{{- end }}
