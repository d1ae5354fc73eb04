# A pod's claims and classes are often in files that did not change, so this reads folders and not only what is staged.
- id: userns-guard
  name: userns-guard check
  description: Says whether enforce mode would refuse the Kubernetes manifests in this repository.
  entry: userns-guard check
  args: ["."]
  language: python
  types_or: [yaml, json]
  pass_filenames: false
