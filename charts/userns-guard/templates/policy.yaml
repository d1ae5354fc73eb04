{{- /* Namespaces that no selector matches. The policy lists the same, so that reports agree with admission. */ -}}
{{- define "userns-guard.exemptNamespaces" -}}
{{- concat (list "kube-system" .Release.Namespace) (.Values.policy.exemptNamespaces | default list) | uniq | toJson -}}
{{- end -}}

{{- $policy := omit .Values.policy "apiVersion" "kind" -}}
{{- $_ := set $policy "exemptNamespaces" (include "userns-guard.exemptNamespaces" . | fromJsonArray) -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "userns-guard.metadata" (list . "-policy") | nindent 2 }}
    userns-guard.io/policy: "true"
data:
  policy.yaml: |
    apiVersion: userns-guard.io/v1
    kind: Policy
    {{- toYaml $policy | nindent 4 }}
