#cloud-config
# Ubuntu: installs cfn-ready, then nginx, and signals once nginx answers.
# Replace the URL and the hash. The stack and the resource come from the instance's tags, so its
# launch template must set InstanceMetadataTags to enabled, or its role allow ec2:DescribeTags.
runcmd:
  - set -e
  - curl -fsSL --retry 5 --retry-all-errors -o /opt/cfn-ready https://example.com/cfn-ready-0.3.0-x86_64
  - echo 'SHA256  /opt/cfn-ready' | sha256sum -c
  - chmod +x /opt/cfn-ready
  # It returns at once and watches cloud-init, so a failure further down is signalled too.
  - /opt/cfn-ready enable --unit nginx --http http://127.0.0.1/
  - apt-get update
  - apt-get -o DPkg::Lock::Timeout=120 install -y nginx
