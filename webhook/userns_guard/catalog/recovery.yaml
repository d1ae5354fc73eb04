# What a recovery needs: if one of these breaks, other workloads cannot be rolled back, started or reached.
# They move last, in this order, so that whatever delivers a revert is the last to be touched.
#
#   names   whole words in the workload's name, or in its pods' labels app.kubernetes.io/name,
#           app.kubernetes.io/part-of, app or k8s-app. A Helm release puts its own name in front of them.
#   words   names that ordinary workloads have too, as in event-ingress or hong-kong-store. One counts only
#           - where it is the whole name, the whole of such a label, or the whole name of the image;
#           - where the workload runs on every node, or has the host's network or a host port;
#           - or beside one of the words listed for it: in those names, the namespace, or the first container's name
#             or image. Be generous with these, as to miss a real one is the worse mistake.
#   images  the end of a container's image, without its tag, so that a mirror's copy counts too.
#           Never an image that is injected as a sidecar, such as Vault's or Istio's proxy.
#   labels  KEY, or KEY=VALUE, on the workload or its pods
#
# Compared with the published charts or manifests of Argo CD, Flux, the Flux Operator, CoreDNS, External Secrets,
# 1Password Connect, Longhorn and ingress-nginx. The others have not been compared with an installation.

- role: admission webhooks
  names: [cert-manager, istiod, kubewarden, kyverno, linkerd-proxy-injector, userns-guard]
  words:
    gatekeeper: [audit, controller, opa, operator, system, webhook]
  images:
    - cert-manager-cainjector
    - cert-manager-controller
    - cert-manager-webhook
    - istio/pilot
    - kyverno/kyverno
    - openpolicyagent/gatekeeper
    - userns-guard

- role: ingress
  names:
    - apisix
    - aws-load-balancer-controller
    - envoy-gateway
    - ingressgateway
    - metallb
    - nginx-gateway-fabric
    - traefik
  words:
    contour: &gateway [controller, envoy, gateway, ingress, operator, projectcontour, proxy, system]
    emissary: *gateway
    ingress: [
      admission, controller, ctlr, gateway, lb, loadbalancer, operator, proxy, router, system, tunnel,
      edge, external, internal, k8s, kube, kubernetes, private, public,
      alb, ambassador, appgw, aws, azure, bfe, caddy, cilium, citrix, cloudflare, consul, envoy, f5, gce, gloo, haproxy,
      higress, istio, kourier, kuma, netscaler, nginx, ngrok, oci, openresty, openshift, pomerium, skipper, tailscale,
      tengine, tyk, varnish, voyager,
    ]
    kong: [admin, controller, controlplane, cp, dataplane, dp, gateway, ingress, operator, proxy, system]
  images:
    - aws-load-balancer-controller
    - bitnami/kong
    - cloudflare/cloudflared
    - envoyproxy/gateway
    - haproxy-ingress
    - haproxytech/kubernetes-ingress
    - ingress-controller
    - ingress-nginx/controller
    - ingress-nginx/controller-chroot
    - kong/kong
    - kong/kong-gateway
    - library/kong
    - nginx-gateway-fabric
    - nginx-ingress
    - projectcontour/contour
    - traefik
  labels:
    - gateway.envoyproxy.io/owning-gateway-name
    - gateway.networking.k8s.io/gateway-name
    - istio=ingressgateway

- role: secrets
  names:
    - external-secrets
    - onepassword-connect
    - sealed-secrets
    - secrets-operator
    - secrets-store-csi-driver
    - vault-agent-injector
  images:
    - 1password/connect-api
    - 1password/onepassword-operator
    - external-secrets
    - hashicorp/vault-k8s
    - infisical/kubernetes-operator
    - sealed-secrets-controller
    - secrets-operator
  labels: [app.kubernetes.io/name=openbao, app.kubernetes.io/name=vault]

- role: storage
  names:
    - local-path-provisioner
    - longhorn
    - nfs-subdir-external-provisioner
    - openebs
    - piraeus
    - portworx
    - rook-ceph
    - snapshot-controller
    - topolvm
    - trident-controller
    - trident-operator
  words:
    csi: [
      addons, attacher, controller, controllerplugin, ctrlplugin, driver, nodeplugin, operator, plugin, provisioner,
      resizer, snapshot, snapshotter, storage, system, webhook,
    ]
  images:
    - csi-attacher
    - csi-node-driver-registrar
    - csi-provisioner
    - local-path-provisioner
    - longhorn-manager
    - nfs-subdir-external-provisioner
    - provisioner-localpv
    - rook/ceph
    - snapshot-controller

- role: nodes and their network
  names:
    - calico-kube-controllers
    - calico-typha
    - cilium-operator
    - cluster-autoscaler
    - karpenter
    - linkerd-destination
    - linkerd-identity
    - tigera-operator
  images: [calico/kube-controllers, calico/typha, cilium/operator-generic, cluster-autoscaler, karpenter/controller]

- role: DNS
  names: [coredns, external-dns, k8s-gateway, kube-dns, node-local-dns]
  images: [0xerr0r/blocky, coredns, external-dns, k8s-dns-kube-dns, k8s-dns-node-cache, k8s_gateway]

- role: GitOps
  names: [argo-cd, argocd, flux-operator, helm-controller, kustomize-controller, openshift-gitops, source-controller]
  images:
    - argo-cd
    - argocd
    - argocd-operator
    - flux-operator
    - fluxcd/notification-controller
    - fluxcd/source-watcher
    - helm-controller
    - image-automation-controller
    - image-reflector-controller
    - kustomize-controller
    - rancher/fleet
    - rancher/fleet-agent
    - rancher/gitjob
    - source-controller
  labels: [app.kubernetes.io/part-of=flux]
