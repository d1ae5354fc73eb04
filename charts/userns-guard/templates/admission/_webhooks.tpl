{{- define "userns-guard.configurationMetadata" -}}
{{ include "userns-guard.clusterMetadata" (list . "") }}
annotations:
  # Else AKS rewrites the namespace selectors, which then drift for ever.
  admissions.enforcer/disabled: "true"
  {{- if eq .Values.certificates.source "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "userns-guard.fullname" . }}
  {{- end }}
{{- end -}}

{{/*
Where one webhook entry calls, and for which namespaces. Takes (list $ PATH SETTINGS).

SETTINGS, such as (dict "mode" "enforce" "require" "true"), are those that a namespace must have, by its label or else
by the policy. A label with an unknown value falls to the policy, here as in the webhook.
There is no caBundle: the controller or cert-manager writes it, so rendering has nothing to drift from.
*/}}
{{- define "userns-guard.webhook" -}}
{{- $ := first . -}}
{{- $policy := $.Values.policy -}}
{{- $defaults := dict "mode" ($policy.mode | default "audit") "require" ($policy.require | default false) "inject" ($policy.inject | default false) -}}
{{- $opposite := dict "audit" "enforce" "enforce" "audit" "true" "false" "false" "true" -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
matchPolicy: Equivalent
clientConfig:
  service:
    name: {{ include "userns-guard.fullname" $ }}
    namespace: {{ quote $.Release.Namespace }}
    port: {{ $.Values.webhook.servicePort }}
    path: {{ index . 1 }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "userns-guard.exemptNamespaces" $ }}
    {{- range $setting, $value := last . }}
    {{- $isDefault := eq $value (get $defaults $setting | toString) }}
    - key: userns-guard.io/{{ $setting }}
      operator: {{ ternary "NotIn" "In" $isDefault }}
      values: [{{ ternary (get $opposite $value) $value $isDefault | quote }}]
    {{- end }}
{{- end -}}

{{/*
Takes (list NAME TEST...), and joins the tests into one condition. The API server evaluates every condition of an
entry, but stops within one at the first test that fails. So put first the test that an ordinary pod fails.
*/}}
{{- define "userns-guard.condition" -}}
- name: {{ first . }}
  expression: |-
    {{- rest . | compact | join " &&\n" | nindent 4 }}
{{- end -}}

{{/* The custom kinds that the API server sends us, as JSON by GROUP/KIND: webhook.kinds, and then the policy's own. */}}
{{- define "userns-guard.customKinds" -}}
{{- $kinds := dict -}}
{{- range .Values.webhook.kinds -}}
  {{- $entry := get ($.Files.Get "files/kinds.json" | fromJson) . -}}
  {{- $_ := set $kinds (print $entry.group "/" $entry.kind) $entry -}}
{{- end -}}
{{- range .Values.policy.kinds -}}
  {{- if .podSpec }}{{ $_ := set $kinds (print .group "/" .kind) . }}{{ end -}}
{{- end -}}
{{- toJson $kinds -}}
{{- end -}}

{{/*
The rules for every kind that has a pod template. Takes (list $ OPERATIONS).
A wrong guess at a plural would send nothing, in silence. So a kind that gives none is matched by its whole API group.
*/}}
{{- define "userns-guard.templateRules" -}}
{{- $operations := last . -}}
- {apiGroups: [""], apiVersions: [v1], operations: [{{ $operations }}], resources: [replicationcontrollers], scope: Namespaced}
- {apiGroups: [apps], apiVersions: [v1], operations: [{{ $operations }}], resources: [daemonsets, deployments, replicasets, statefulsets], scope: Namespaced}
- {apiGroups: [batch], apiVersions: [v1], operations: [{{ $operations }}], resources: [cronjobs, jobs], scope: Namespaced}
{{- range include "userns-guard.customKinds" (first .) | fromJson }}
- {apiGroups: [{{ quote .group }}], apiVersions: ["*"], operations: [{{ $operations }}], resources: [{{ .plural | default "*" | quote }}], scope: Namespaced}
{{- end }}
{{- end -}}
