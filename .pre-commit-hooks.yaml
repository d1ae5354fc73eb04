# A pod's claims and classes are often in files that did not change, so this reads folders and not only what is staged.
- id: userns-guard
  name: userns-guard check
  description: Says whether enforce mode would refuse what this repository deploys.
  entry: userns-guard check
  args: ["--render", "."]
  language: python
  files: (?i)\.(ya?ml|json|tpl|env)$|(^|/)Kustomization$
  pass_filenames: false
