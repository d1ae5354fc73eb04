{{- /*
`inject` also takes pods that ask: it steers them, and on reinvocation a pod that it injected is one of them.
*/ -}}
{{- $entries := list
  (dict "name" "steer" "inject" "false" "condition" (list "asks" (include "userns-guard.cel.asks" (list $ "object"))))
  (dict "name" "inject" "inject" "true" "condition" (list "does-not-keep-host-users" "object.spec.?hostUsers.orValue(false) == false"))
-}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "userns-guard.configurationMetadata" . | nindent 2 }}
webhooks:
  {{- range $entries }}
  - name: {{ .name }}.enforce.userns-guard.io
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- include "userns-guard.webhook" (list $ "/mutate" (dict "mode" "enforce" "inject" .inject)) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    matchConditions:
      {{- include "userns-guard.condition" .condition | nindent 6 }}
      {{- include "userns-guard.condition" (list "not-probe-or-mirror" (include "userns-guard.cel.notProbeOrMirror" $)) | nindent 6 }}
  {{- end }}
  # Applying a steered pod's manifest again would change its node affinity, which is immutable. This puts the stored
  # value back, in either mode, as a namespace may have left enforce mode since.
  - name: reapply.userns-guard.io
    failurePolicy: Ignore
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
    {{- include "userns-guard.webhook" (list . "/mutate" dict) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: Namespaced}
    matchConditions:
      {{- $changed := "!oldObject.spec.?hostUsers.orValue(true) && object.spec.?affinity != oldObject.spec.?affinity" }}
      {{- include "userns-guard.condition" (list "asks-and-changes-affinity" $changed) | nindent 6 }}
