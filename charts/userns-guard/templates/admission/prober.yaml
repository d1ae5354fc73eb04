# Lets its holder's pods past the webhook if they are labelled userns-guard.io/probe=true. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "userns-guard.clusterMetadata" (list . "-prober") | nindent 2 }}
rules:
  - apiGroups: [userns-guard.io]
    resources: [probes]
    verbs: [bypass]
