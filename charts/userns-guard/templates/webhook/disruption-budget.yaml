{{- if .Values.webhook.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "userns-guard.metadata" (list . "-webhook" "webhook") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.webhook.disruptionBudget.maxUnavailable }}
  # A replica that is not ready serves nobody, and must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "userns-guard.selector" (list . "webhook") | nindent 6 }}
{{- end }}
