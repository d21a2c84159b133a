# warning: the first instances start before the hook exists.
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
  Gate:
    Type: AWS::AutoScaling::LifecycleHook
    Properties: {AutoScalingGroupName: !Ref Fleet, LifecycleHookName: hello, LifecycleTransition: "autoscaling:EC2_INSTANCE_LAUNCHING", HeartbeatTimeout: 600}
  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: ami-00000000000000001
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            cfn-ready run --unit renderer --lifecycle-hook hello --stack ${AWS::StackName} --resource Fleet
