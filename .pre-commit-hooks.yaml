# One process sees all the files, since a fix may lie in another file than its finding.
- id: autograd-fix
  name: autograd-fix
  description: Report the in-place writes that break PyTorch's backward pass.
  entry: autograd-fix --force-exclude --minimal
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

- id: autograd-fix-write
  name: autograd-fix --write
  description: Repair the in-place writes that break PyTorch's backward pass.
  entry: autograd-fix --force-exclude --write
  args: [--minimal]
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
