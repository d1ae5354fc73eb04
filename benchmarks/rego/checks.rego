# The checks that both peers share: host namespaces, IDs, claim -> volume -> NFS, node labels and exceptions.
# Claims, volumes and exceptions are keyed for direct look-up, and nodes are indexed by label.
package checks

refusals(namespace, name, spec) := {message |
	some [rule, message] in problems(namespace, spec)
	not waived(namespace, name, rule)
}

problems(namespace, spec) := ((host_namespaces(spec) | high_ids(spec)) | shares(namespace, spec)) | nodes(spec) if {
	spec.hostUsers == false
}

else := set()

host_namespaces(spec) := {["host-namespace", sprintf("host-namespace: %s is set", [field])] |
	some field in ["hostNetwork", "hostPID", "hostIPC"]
	spec[field] == true
}

containers(spec) := array.concat(spec.containers, object.get(spec, "initContainers", []))

high_ids(spec) := {["id-out-of-range", sprintf("id-out-of-range: %s is %d", [field, id])] |
	some holder in array.concat([spec], containers(spec))
	context := holder.securityContext
	some field in ["runAsUser", "runAsGroup", "fsGroup"]
	id := context[field]
	id > 65535
} | {["id-out-of-range", sprintf("id-out-of-range: supplemental group %d", [id])] |
	some id in spec.securityContext.supplementalGroups
	id > 65535
}

shares(namespace, spec) := {["volume-no-idmap", sprintf("volume-no-idmap: volume %s is NFS", [volume.name])] |
	some volume in spec.volumes
	is_nfs(namespace, volume)
	some container in containers(spec)
	container.volumeMounts[_].name == volume.name
}

is_nfs(_, volume) if volume.nfs

is_nfs(namespace, volume) if {
	name := data.cluster.claims[namespace][volume.persistentVolumeClaim.claimName].spec.volumeName
	is_share(data.cluster.volumes[name].spec)
}

is_share(source) if source.nfs

is_share(source) if source.csi.driver in {"nfs.csi.k8s.io", "efs.csi.aws.com", "filestore.csi.storage.gke.io"}

nodes(spec) := {["node-incompatible", "node-incompatible: every candidate is incompatible"]} if {
	selected := [{name | some name in data.cluster.nodes_by_label[key][value]} | some key, value in spec.nodeSelector]
	candidates := intersection({names | some names in selected})
	count(candidates) > 0
	every name in candidates {
		data.cluster.nodes[name].labels["userns-guard.io/status"] == "incompatible"
	}
}

else := set()

waived(namespace, name, rule) if {
	some entry in data.cluster.exceptions[namespace]
	rule in entry.waive
	some pattern in entry.workloads
	glob.match(pattern, [], name)
	entry.expires >= time.format([time.now_ns(), "UTC", "2006-01-02"])
}
