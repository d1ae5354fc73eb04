"""What a repository would deploy: its manifests, kustomizations and charts, and what Flux and Argo CD make of them."""
