# fault: the target group needs an IAM action, and there is no instance profile.
Resources:
  Lt:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            curl -fsSL -o /run/cfn-ready.rpm https://example.com/cfn-ready.rpm
            rpm -U /run/cfn-ready.rpm
            mkdir -p /etc/cfn-ready
            cat >/etc/cfn-ready/config.toml <<END
            units = ["nginx"]
            [target-group.web]
            arn = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/w/1"
            END
            systemctl enable --now --no-block cfn-ready.service
  Web:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties: {MinSize: 3, MaxSize: 6, LaunchTemplate: {LaunchTemplateId: !Ref Lt, Version: !GetAtt Lt.LatestVersionNumber}}
    CreationPolicy: {ResourceSignal: {Count: 3, Timeout: PT20M}}
    UpdatePolicy: {AutoScalingRollingUpdate: {WaitOnResourceSignals: true, PauseTime: PT20M, MinInstancesInService: 2}}
