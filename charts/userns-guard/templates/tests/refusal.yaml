{{- /*
`helm test` sends a bad workload, as a dry run, to a scratch namespace that enforces. That crosses everything that can be
wrong: the selectors, the firewall, the Service, both sides' certificates and the feature gate.
*/ -}}
{{- $name := printf "%s-test" (include "userns-guard.fullname" .) -}}
{{- $identity := list . "-test" "test" -}}
{{- define "userns-guard.testFixture" -}}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $name }}-scratch
  labels:
    {{- include "userns-guard.labels" (list . "test") | nindent 4 }}
    userns-guard.io/mode: enforce
    pod-security.kubernetes.io/enforce: restricted
  {{- include "userns-guard.testFixture" -2 | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "userns-guard.metadata" $identity | nindent 2 }}
  {{- include "userns-guard.testFixture" -1 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ $name }}-scratch
  {{- include "userns-guard.clusterMetadata" $identity | nindent 2 }}
  {{- include "userns-guard.testFixture" -1 | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ $name }}-scratch
  {{- include "userns-guard.clusterMetadata" $identity | nindent 2 }}
  {{- include "userns-guard.testFixture" 0 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "userns-guard.metadata" $identity | nindent 2 }}
  {{- include "userns-guard.testFixture" 1 | nindent 2 }}
spec:
  serviceAccountName: {{ $name }}
  restartPolicy: Never
  activeDeadlineSeconds: 240
  {{- include "userns-guard.podSpec" (list . .Values.controller) | nindent 2 }}
  containers:
    - name: test
      {{- include "userns-guard.container" . | nindent 6 }}
      args: [selftest, --namespace={{ $name }}-scratch]
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {memory: 256Mi}
