{{/*
The CEL by which the API server decides, without us, what to send and whether to wait for us.
It must tell the occasions apart as the webhook does.
*/}}

{{/* The pod spec of any kind that we are sent. Takes (list $ "object") or (list $ "oldObject"). */}}
{{- define "userns-guard.cel.podSpec" -}}
{{- $object := last . -}}
{{- $kinds := include "userns-guard.customKinds" (first .) | fromJson -}}
{{- if $kinds }}({{ end -}}
{{- range $kinds -}}
request.kind.group == '{{ .group }}' && request.kind.kind == '{{ .kind }}' ? {{ $object }}
{{- range splitList "." .podSpec }}[?'{{ . }}']{{ end }}.orValue({}) :
{{ end -}}
{{ $object }}.spec.?jobTemplate.spec.template.or({{ $object }}.spec.?template).orValue({{ $object }}).spec
{{- if $kinds }}){{ end -}}
{{- end -}}

{{/* Takes the same as podSpec. */}}
{{- define "userns-guard.cel.asks" -}}
({{ include "userns-guard.cel.podSpec" . }}.?hostUsers.orValue(true) == false)
{{- end -}}

{{/* Scaling, restarting, relabelling and finalizers leave the pod spec as it was. */}}
{{- define "userns-guard.cel.podSpecChanged" -}}
request.operation == 'CREATE' ||
{{ include "userns-guard.cel.podSpec" (list . "object") }} !=
{{ include "userns-guard.cel.podSpec" (list . "oldObject") }}
{{- end -}}

{{/*
What must go on while the webhook is down: a replacement, an operator's pod, a debug container, and backing out.
Takes (list $ INJECTS), where INJECTS says whether the namespace injects.
*/}}
{{- define "userns-guard.cel.failsOpen" -}}
{{- $users := append ((first .).Values.policy.controllerUsers | default list) "system:kube-controller-manager" -}}
{{- range list "cronjob" "daemon-set" "deployment" "job" "replicaset" "replication" "statefulset" -}}
  {{- $users = append $users (printf "system:serviceaccount:kube-system:%s-controller" .) -}}
{{- end -}}
{{- $allowRollback := ne (toString (first .).Values.policy.allowRollback) "false" -}}
request.operation == 'CREATE' ? (
  request.userInfo.username in {{ toJson $users }}
  {{- if $allowRollback }} ||
  request.kind.kind == 'Pod' && request.userInfo.username.startsWith('system:serviceaccount:') &&
  object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) == true)
  {{- end }}
) : (
  request.kind.kind == 'Pod'
  {{- if $allowRollback }} ||
  {{ include "userns-guard.cel.asks" (list (first .) "oldObject") }} &&
  !{{ include "userns-guard.cel.asks" (list (first .) "object") }}
  {{- if last . }} ||
  !has({{ include "userns-guard.cel.podSpec" (list (first .) "oldObject") }}.hostUsers) &&
  {{ include "userns-guard.cel.podSpec" (list (first .) "object") }}.?hostUsers.orValue(false) == true
  {{- end }}
  {{- end }}
)
{{- end -}}

{{/* A probe pod needs the label and the verb: the verb alone would let every cluster admin through unawares. */}}
{{- define "userns-guard.cel.notProbeOrMirror" -}}
request.kind.kind != 'Pod' || !(
  object.metadata.?labels[?'userns-guard.io/probe'].orValue('') == 'true' &&
  authorizer.group('userns-guard.io').resource('probes').namespace(request.namespace).check('bypass').allowed() ||
  object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
  'system:nodes' in request.userInfo.groups
)
{{- end -}}

{{/* A label or annotation of ours is added to a namespace, changed or removed. */}}
{{- define "userns-guard.cel.ourKeysChanged" -}}
{{- range $index, $field := list "labels" "annotations" -}}
{{- if $index }} ||
{{ end -}}
object.metadata.?{{ $field }}.orValue({}).exists(key, key.startsWith('userns-guard.io/') &&
  (oldObject == null || oldObject.metadata.?{{ $field }}[?key] != object.metadata.?{{ $field }}[?key])) ||
oldObject != null && oldObject.metadata.?{{ $field }}.orValue({}).exists(key, key.startsWith('userns-guard.io/') &&
  !object.metadata.?{{ $field }}[?key].hasValue())
{{- end -}}
{{- end -}}
