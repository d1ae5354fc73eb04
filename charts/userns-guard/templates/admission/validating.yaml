{{- /*
A request matches at most one entry, and an ordinary pod outside a requiring namespace matches none.
`changes` is true for the entries that fail closed, false for their twins that take the rest, and unset in audit mode.
The names do not depend on the values, so changing them never adds an entry that has no caBundle yet.
For the same reason, an entry that a new release adds must fail open.
*/ -}}
{{- $enforce := dict "mode" "enforce" -}}
{{- $requiring := dict "mode" "enforce" "require" "true" "inject" "false" -}}
{{- $injecting := dict "mode" "enforce" "require" "true" "inject" "true" -}}
{{- $entries := list
  (dict "name" "asking.audit" "asks" true "settings" (dict "mode" "audit"))
  (dict "name" "required.audit" "asks" false "settings" (dict "mode" "audit" "require" "true"))
  (dict "name" "asking.enforce" "asks" true "settings" $enforce "changes" true)
  (dict "name" "asking-open.enforce" "asks" true "settings" $enforce "changes" false)
  (dict "name" "required.enforce" "asks" false "settings" $requiring "changes" true)
  (dict "name" "required-open.enforce" "asks" false "settings" $requiring "changes" false)
  (dict "name" "required-injecting.enforce" "asks" false "settings" $injecting "changes" true)
  (dict "name" "required-injecting-open.enforce" "asks" false "settings" $injecting "changes" false)
-}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "userns-guard.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- range $entries }}
  - name: {{ .name }}.userns-guard.io
    failurePolicy: {{ if .changes }}Fail{{ else }}Ignore{{ end }}
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- include "userns-guard.webhook" (list $ "/validate" .settings) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
      {{- if and .asks (not .changes) }}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers], scope: Namespaced}
      {{- end }}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [replicationcontrollers], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [cronjobs, jobs], scope: Namespaced}
      {{- include "userns-guard.customRules" (list $ "CREATE, UPDATE") }}
    matchConditions:
      {{- include "userns-guard.knownKindCondition" $ }}
      {{- $asks := include "userns-guard.cel.asks" (list $ "object") }}
      {{- include "userns-guard.condition" (ternary (list "asks" $asks) (list "does-not-ask" (print "!" $asks)) .asks) | nindent 6 }}
      {{- include "userns-guard.condition" (list "pod-spec-changed" (include "userns-guard.cel.podSpecChanged" $)) | nindent 6 }}
      {{- include "userns-guard.condition" (list "not-probe-or-mirror" (include "userns-guard.cel.notProbeOrMirror" $)) | nindent 6 }}
      {{- if hasKey . "changes" }}
      {{- $open := include "userns-guard.cel.failsOpen" (list $ (eq (get .settings "inject") "true")) }}
      {{- include "userns-guard.condition" (ternary (list "is-a-change" (printf "!(%s)" $open)) (list "is-no-change" $open) .changes) | nindent 6 }}
      {{- end }}
  {{- end }}
  # Only warns that injection puts back what the update takes out. Under `require` the entries above get these.
  - name: backing-out.enforce.userns-guard.io
    failurePolicy: Ignore
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    {{- include "userns-guard.webhook" (list . "/validate" (dict "mode" "enforce" "require" "false" "inject" "true")) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [replicationcontrollers], scope: Namespaced}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [daemonsets, deployments, replicasets, statefulsets], scope: Namespaced}
      - {apiGroups: [batch], apiVersions: [v1], operations: [UPDATE], resources: [cronjobs], scope: Namespaced}
      {{- include "userns-guard.customRules" (list . "UPDATE") }}
    matchConditions:
      {{- include "userns-guard.knownKindCondition" . }}
      {{- $removed := printf "%s &&\n!has(%s.hostUsers)" (include "userns-guard.cel.asks" (list $ "oldObject")) (include "userns-guard.cel.podSpec" (list $ "object")) }}
      {{- include "userns-guard.condition" (list "host-users-false-removed" $removed) | nindent 6 }}
  # Labelling a namespace `audit` is the way out of an outage, so this entry fails open, and quickly.
  - name: namespaces.userns-guard.io
    failurePolicy: Ignore
    timeoutSeconds: 1
    {{- include "userns-guard.webhook" (list . "/validate" dict) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces], scope: Cluster}
    matchConditions:
      {{- include "userns-guard.condition" (list "our-keys-changed" (include "userns-guard.cel.ourKeysChanged" .)) | nindent 6 }}
