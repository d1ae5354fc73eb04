{{/* A component's service account, bound to the Role and ClusterRole of the same name. Takes (list $ COMPONENT). */}}
{{- define "userns-guard.serviceAccount" -}}
{{- $ := first . -}}
{{- $identity := list $ (printf "-%s" (last .)) (last .) -}}
{{- $name := printf "%s-%s" (include "userns-guard.fullname" $) (last .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "userns-guard.metadata" $identity | nindent 2 }}
{{- range $kind, $metadata := dict "Role" "userns-guard.metadata" "ClusterRole" "userns-guard.clusterMetadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include $metadata $identity | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end -}}

{{/* What a pod is judged against. Takes the verbs. */}}
{{- define "userns-guard.rules.cluster" -}}
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes]
  verbs: {{ toJson . }}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: {{ toJson . }}
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: {{ toJson . }}
{{- end -}}

{{- define "userns-guard.rules.workloads" -}}
- apiGroups: [""]
  resources: [pods, replicationcontrollers]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [list]
- apiGroups: [batch]
  resources: [cronjobs, jobs]
  verbs: [list]
{{- end -}}

{{- define "userns-guard.rules.featureGate" -}}
# A dry run shows whether the API server keeps hostUsers. A PodTemplate starts nothing.
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create]
{{- end -}}
