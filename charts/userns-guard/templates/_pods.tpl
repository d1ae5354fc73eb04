{{/* What the chart's pods share. */}}

{{/* Takes (list $ VALUES), where VALUES is .Values.webhook or .Values.controller. */}}
{{- define "userns-guard.podSpec" -}}
{{- $ := first . -}}
enableServiceLinks: false
securityContext: {{ toJson $.Values.podSecurityContext }}
{{- if not $.Values.hostUsers }}
hostUsers: false
{{- end }}
{{- with $.Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "userns-guard.container" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
env:
  - name: POD_NAMESPACE
    valueFrom:
      fieldRef: {fieldPath: metadata.namespace}
{{- end -}}

{{- define "userns-guard.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: ops}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
readinessProbe:
  httpGet: {path: /readyz, port: ops}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: ops}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- end -}}

{{/* The policy is mounted as a folder, since the kubelet never updates a subPath. */}}
{{- define "userns-guard.volumeMounts" -}}
- {name: policy, mountPath: /etc/userns-guard/policy, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end -}}

{{- define "userns-guard.volumes" -}}
- name: policy
  configMap:
    name: {{ include "userns-guard.fullname" . }}-policy
- name: tmp
  emptyDir: {medium: Memory, sizeLimit: 8Mi}
{{- end -}}
