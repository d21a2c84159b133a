# warning: 100 heartbeats of 30 s are 50 minutes, and the drain may take 3 h.
Resources:
  Fleet:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal: {Count: 2, Timeout: PT20M}
    UpdatePolicy:
      AutoScalingRollingUpdate: {MaxBatchSize: 1, MinInstancesInService: 1, WaitOnResourceSignals: true, PauseTime: PT20M}
    Properties:
      MinSize: 2
      MaxSize: 3
      LaunchTemplate: {LaunchTemplateId: !Ref Launch, Version: !GetAtt Launch.LatestVersionNumber}
      LifecycleHookSpecificationList:
        - {LifecycleHookName: bye, LifecycleTransition: "autoscaling:EC2_INSTANCE_TERMINATING", HeartbeatTimeout: 30, DefaultResult: CONTINUE}
  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: ami-00000000000000001
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            mkdir -p /etc/cfn-ready
            cat >/etc/cfn-ready/config.toml <<END
            units = ["renderer"]
            [leave]
            lifecycle-hook = "bye"
            drain = "/usr/local/bin/finish-jobs"
            drain-timeout = "3h"
            END
            systemctl enable --now --no-block cfn-ready.service cfn-ready-leave.service
