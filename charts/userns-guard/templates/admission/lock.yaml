{{- if .Values.lock.enabled }}
{{- $name := include "userns-guard.fullname" . -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "userns-guard.clusterMetadata" (list . "-lock") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      # A write to either subresource can change labels too.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
        scope: "*"
  matchConditions:
    {{- include "userns-guard.condition" (list "our-keys-changed" (include "userns-guard.cel.ourKeysChanged" .)) | nindent 4 }}
  validations:
    # Asked cluster-wide, since a tenant's role often grants every verb inside their namespace.
    - expression: authorizer.group('userns-guard.io').resource('namespaces').name(object.metadata.name).check('approve').allowed()
      reason: Forbidden
      message: >-
        only an approver may change a namespace's userns-guard.io/ labels and annotations.
        Ask someone who has the ClusterRole {{ $name }}-approver.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "userns-guard.clusterMetadata" (list . "-lock") | nindent 2 }}
spec:
  policyName: {{ $name }}-lock
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "userns-guard.clusterMetadata" (list . "-approver") | nindent 2 }}
rules:
  - apiGroups: [userns-guard.io]
    resources: [namespaces]
    verbs: [approve]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, patch, update]
{{- with .Values.lock.approvers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "userns-guard.clusterMetadata" (list $ "-approver") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-approver}
subjects: {{ toJson . }}
{{- end }}
{{- end }}
