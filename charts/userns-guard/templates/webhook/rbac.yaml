{{ include "userns-guard.serviceAccount" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "userns-guard.clusterMetadata" (list . "-webhook" "webhook") | nindent 2 }}
rules:
  {{- include "userns-guard.rules.cluster" (list "get" "list" "watch") | nindent 2 }}
  # To warn of what would be refused when a namespace is labelled.
  {{- include "userns-guard.rules.workloads" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "userns-guard.metadata" (list . "-webhook" "webhook") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "userns-guard.tlsSecret" . | quote }}]
    verbs: [list, watch]
  # The ledger.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update]
  {{- include "userns-guard.rules.featureGate" . | nindent 2 }}
