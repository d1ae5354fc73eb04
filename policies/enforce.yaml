# yaml-language-server: $schema=policy.schema.json
#
# Refuses a pod or rollout that asks for a user namespace and cannot have one, and steers the others off incompatible
# nodes. A pod that does not ask is never touched. Use it once `userns-guard report` calls each namespace safe.
# A namespace that is not ready stays behind with the label userns-guard.io/mode=audit.
apiVersion: userns-guard.io/v1
kind: Policy
mode: enforce
exemptNamespaces: [kube-system]
