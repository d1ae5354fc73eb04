apiVersion: v1
kind: Service
metadata:
  {{- include "userns-guard.metadata" (list . "" "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "userns-guard.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.webhook.servicePort }}, targetPort: https}
