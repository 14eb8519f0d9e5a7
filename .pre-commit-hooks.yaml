- id: opcheck-lint
  name: opcheck lint
  description: Says what reviewers would ask of the design documents under rfcs/.
  entry: opcheck lint
  language: python
  files: (^|/)rfcs/
  types: [markdown]

# Kernels need the project's own environment, so this hook uses the opcheck on the PATH.
# pre-commit names the pushed commit in PRE_COMMIT_TO_REF, which is the default of --head.
- id: opcheck-gate
  name: opcheck gate
  description: Checks the kernels and design documents that a branch changes, before it is pushed.
  entry: opcheck gate
  language: system
  args: [--base, origin/main]
  pass_filenames: false
  always_run: true
  stages: [pre-push]
  minimum_pre_commit_version: 3.2.0
