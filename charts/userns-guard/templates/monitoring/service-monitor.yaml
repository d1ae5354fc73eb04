{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "userns-guard.metadata" (list $ "") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "userns-guard.selector" (list $ "metrics") | nindent 6 }}
  endpoints:
    - {port: ops, path: /metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}
