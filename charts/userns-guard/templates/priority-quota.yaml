{{- if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a pod of a system priority class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "userns-guard.metadata" (list . "-priority") | nindent 2 }}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
