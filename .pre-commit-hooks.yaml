# Runs the cfn-ready that is on the PATH. See docs/templates.md.
- id: cfn-ready
  name: cfn-ready doctor
  description: Checks that each CloudFormation resource that waits for a signal will get the right one.
  language: system
  entry: cfn-ready doctor --quiet
  # A directory is searched for templates. A list of changed files would hold other JSON and YAML too.
  args: [--template, .]
  pass_filenames: false
  files: \.(json|ya?ml|template|cfn|cform)$
