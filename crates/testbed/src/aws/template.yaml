# The stack of the AWS mock. `doctor` finds no fault in it.
Parameters:
  Minutes:
    Type: Number
Resources:
  Nodes:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal: {Count: 3, Timeout: !Sub "PT${Minutes}M"}
    UpdatePolicy:
      AutoScalingRollingUpdate:
        WaitOnResourceSignals: true
        PauseTime: PT20M
    Properties:
      MinSize: !Ref Minutes
      AvailabilityZones: !GetAZs ""
