package system

import data.checks

pod := input.request.object

name := trim_suffix(pod.metadata.ownerReferences[0].name, concat("", ["-", hash])) if {
	hash := pod.metadata.labels["pod-template-hash"]
}

else := pod.metadata.name

refusals := checks.refusals(input.request.namespace, name, pod.spec)

response := {"uid": input.request.uid, "allowed": true} if count(refusals) == 0

else := {"uid": input.request.uid, "allowed": false, "status": {"code": 403, "message": concat(" | ", refusals)}}

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
