{{/*
The CEL by which the API server decides, without us, what to send and whether to wait for us.
It must tell the occasions apart as the webhook does. Any piece can be joined to another with &&.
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

{{/* The pods' label userns-guard.io/inject, or '(none)', which no label can be. Takes the same as podSpec. */}}
{{- define "userns-guard.cel.injectLabel" -}}
{{- $object := last . -}}
{{- $kinds := include "userns-guard.customKinds" (first .) | fromJson -}}
({{- range $kinds -}}
{{- $besideSpec := ternary (print (trimSuffix "spec" .podSpec) "metadata.labels") "" (hasSuffix ".spec" .podSpec) -}}
{{- $path := ternary .podLabels $besideSpec (kindIs "string" .podLabels) -}}
request.kind.group == '{{ .group }}' && request.kind.kind == '{{ .kind }}' ? {{ if $path }}{{ $object }}
{{- range splitList "." $path }}[?'{{ . }}']{{ end }}[?'userns-guard.io/inject']{{ else }}optional.none(){{ end }} :
{{ end -}}
{{ $object }}.spec.?jobTemplate.spec.template.or({{ $object }}.spec.?template).orValue({{ $object }}).?metadata.labels[?'userns-guard.io/inject']).orValue('(none)')
{{- end -}}

{{/* Takes the same as podSpec. */}}
{{- define "userns-guard.cel.asks" -}}
({{ include "userns-guard.cel.podSpec" . }}.?hostUsers.orValue(true) == false)
{{- end -}}

{{/*
Takes (list $ TEST), where TEST is about an update, and may use oldSpec, newSpec, oldLabel and newLabel.
Match conditions have no variables, so each name ranges over a list of one item.
*/}}
{{- define "userns-guard.cel.update" -}}
{{- $old := list (first .) "oldObject" -}}
{{- $new := list (first .) "object" -}}
[{{ include "userns-guard.cel.podSpec" $old }}].all(oldSpec,
[{{ include "userns-guard.cel.podSpec" $new }}].all(newSpec,
[{{ include "userns-guard.cel.injectLabel" $old }}].all(oldLabel,
[{{ include "userns-guard.cel.injectLabel" $new }}].all(newLabel,
{{- last . | nindent 2 }}
))))
{{- end -}}

{{/* For `update`. Scaling, restarting, other labels and finalizers change neither. */}}
{{- define "userns-guard.cel.changed" -}}
(newLabel != oldLabel || newSpec != oldSpec)
{{- end -}}

{{/* A creation, or an update that is judged. */}}
{{- define "userns-guard.cel.judged" -}}
(request.operation == 'CREATE' || {{ include "userns-guard.cel.update" (list . (include "userns-guard.cel.changed" .)) }})
{{- end -}}

{{/*
Splits `judged` in two. Takes (list $ INJECTS CHANGES), where INJECTS says whether the namespace injects.
With CHANGES it is true for what waits for the webhook. Without, it is true for what must go on while the webhook is
down: a replacement, an operator's pod, a debug container, and backing out.
*/}}
{{- define "userns-guard.cel.judgedAs" -}}
{{- $ := first . -}}
{{- $allowRollback := ne (toString $.Values.policy.allowRollback) "false" -}}
{{- $not := ternary "!" "" (last .) -}}
{{- $backsOut := ternary (include "userns-guard.cel.backsOut" (index . 1)) "false" $allowRollback -}}
{{- $update := printf "%s &&\n%s(request.kind.kind == 'Pod' || %s)" (include "userns-guard.cel.changed" $) $not $backsOut -}}
{{- $users := append ($.Values.policy.controllerUsers | default list) "system:kube-controller-manager" -}}
{{- range list "cronjob" "daemon-set" "deployment" "job" "replicaset" "replication" "statefulset" -}}
  {{- $users = append $users (printf "system:serviceaccount:kube-system:%s-controller" .) -}}
{{- end -}}
(request.operation == 'CREATE' ? {{ $not }}(
  request.userInfo.username in {{ toJson $users }}
  {{- if $allowRollback }} ||
  request.kind.kind == 'Pod' && request.userInfo.username.startsWith('system:serviceaccount:') &&
  object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false) == true)
  {{- end }}
) : {{ include "userns-guard.cel.update" (list $ $update) }})
{{- end -}}

{{/* For `update`. Takes INJECTS. */}}
{{- define "userns-guard.cel.backsOut" -}}
newSpec.?hostUsers.orValue(true) != false && (
  oldSpec.?hostUsers.orValue(true) == false ||
  oldLabel == 'true' && newLabel != 'true' ||
  {{ if not . }}oldLabel == 'true' && {{ end }}!has(oldSpec.hostUsers) && newSpec.?hostUsers.orValue(false) == true
)
{{- end -}}

{{/* For `update`: it takes out hostUsers: false or the label "true", and leaves neither field nor label. */}}
{{- define "userns-guard.cel.stopsOptingIn" -}}
(oldSpec.?hostUsers.orValue(true) == false || oldLabel == 'true') && !has(newSpec.hostUsers) && newLabel == '(none)'
{{- end -}}

{{/* A probe pod needs the label and the verb: the verb alone would let every cluster admin through unawares. */}}
{{- define "userns-guard.cel.notProbeOrMirror" -}}
(request.kind.kind != 'Pod' || !(
  object.metadata.?labels[?'userns-guard.io/probe'].orValue('') == 'true' &&
  authorizer.group('userns-guard.io').resource('probes').namespace(request.namespace).check('bypass').allowed() ||
  object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() &&
  'system:nodes' in request.userInfo.groups
))
{{- end -}}

{{/* Leaves out the other kinds of an API group that is matched whole. Empty without custom kinds. */}}
{{- define "userns-guard.cel.knownKind" -}}
{{- with include "userns-guard.customKinds" . | fromJson -}}
(request.kind.group in ['', 'apps', 'batch'] ||
  request.kind.group + '/' + request.kind.kind in {{ keys . | sortAlpha | toJson }})
{{- end -}}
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
