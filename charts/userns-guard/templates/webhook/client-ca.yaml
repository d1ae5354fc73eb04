{{- with .Values.webhook.clientCA }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "userns-guard.metadata" (list $ "-client-ca" "webhook") | nindent 2 }}
data:
  ca.crt: {{ toJson . }}
{{- end }}
