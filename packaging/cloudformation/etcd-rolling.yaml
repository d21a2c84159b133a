AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Three or five etcd members on Ubuntu, with mutual TLS, behind a load balancer, and replaced by
  a rolling update. Each new member joins before an old one leaves.

Parameters:
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: One subnet in each of three zones, with a route to the package mirrors, PackageUrl and the AWS APIs
  Size:
    Type: Number
    Description: How many members the cluster has. An update may change it.
    Default: 3
    AllowedValues: [3, 5]
  Tls:
    Type: String
    Description: >-
      Whether peers and clients need a certificate. An update cannot change it, so give false
      when you update a stack that runs in plain text.
    Default: "true"
    AllowedValues: ["true", "false"]
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Description: Ubuntu. For an arm64 instance type, write arm64 in place of amd64.
    Default: /aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
  InstanceType:
    Type: String
    Default: t3.small
  PackageUrl:
    Type: String
    Description: Where you keep cfn-ready's deb, for the image's architecture
    AllowedPattern: https://[^'\s]+
  PackageSha256:
    Type: String
    Description: Its hash, from SHA256SUMS
    AllowedPattern: "[0-9a-f]{64}"
  Store:
    Type: String
    Description: >-
      Where the cluster's snapshots and its CA go, as s3://BUCKET/PREFIX. Each cluster needs a prefix of its own.
      If this is empty, the stack creates a bucket, which is kept when the stack is deleted.
    Default: ""
    AllowedPattern: (s3://[a-z0-9.-]{3,63}(/[A-Za-z0-9_=-][A-Za-z0-9._=-]*)*)?
    ConstraintDescription: must be empty, or s3://BUCKET/PREFIX without a final slash
  RestoreFrom:
    Type: String
    Description: A snapshot of another cluster with which a new stack begins, as s3://BUCKET/KEY
    Default: ""
    AllowedPattern: (s3://[a-z0-9.-]{3,63}(/[A-Za-z0-9_=-][A-Za-z0-9._=-]*)+)?
    ConstraintDescription: must be empty, or s3://BUCKET/KEY
  TimeoutMinutes:
    Type: Number
    Description: >-
      How long creation, and each step of an update, waits for a signal.
      cfn-ready gives up five minutes earlier, so that its verdict arrives in time.
    Default: 20
    MinValue: 8
    MaxValue: 60

Conditions:
  CreatesBucket: !Equals [!Ref Store, ""]
  UsesTls: !Equals [!Ref Tls, "true"]
  Restores: !Not [!Equals [!Ref RestoreFrom, ""]]

Resources:
  # Snapshots hold every secret of the cluster, and whoever reads the CA can become a client.
  Bucket:
    Type: AWS::S3::Bucket
    Condition: CreatesBucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # For an upload that was under way when the last member died.
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ec2.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: member
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # `join` creates a cluster only while the group's resource is being created.
              # `leave` reads whether it is being deleted.
              # `doctor` reads the stack's timeout, and so does `run` if you remove its own.
              - Sid: Stack
                Effect: Allow
                Action:
                  - cloudformation:SignalResource
                  - cloudformation:DescribeStackResource
                  - cloudformation:DescribeStacks
                  - cloudformation:GetTemplate
                Resource: !Ref AWS::StackId
              # By name, since the group depends on this role and a reference back would be a cycle.
              - Sid: Hooks
                Effect: Allow
                Action: [autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat]
                Resource: !Sub arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/${AWS::StackName}-Members-*
              # These actions cannot be limited to a resource.
              - Sid: FindPeers
                Effect: Allow
                Action:
                  - autoscaling:DescribeAutoScalingGroups
                  - autoscaling:DescribeAutoScalingInstances
                  - autoscaling:DescribeScalingActivities
                  - ec2:DescribeInstances
                Resource: "*"
              - Sid: ListStore
                Effect: Allow
                Action: [s3:ListBucket, s3:ListBucketMultipartUploads]
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Name}
                  - Name: !If [CreatesBucket, !Ref Bucket, !Select [2, !Split [/, !Sub "${Store}//"]]]
              - Sid: UseStore
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub
                  - arn:${AWS::Partition}:s3:::${Path}/*
                  - Path: !If [CreatesBucket, !Ref Bucket, !Select [1, !Split ["//", !Sub "${Store}//"]]]
              - !If
                - Restores
                - Sid: Restore
                  Effect: Allow
                  Action: s3:GetObject
                  Resource: !Sub
                    - arn:${AWS::Partition}:s3:::${Path}
                    - Path: !Select [1, !Split ["//", !Sub "${RestoreFrom}//"]]
                - !Ref AWS::NoValue
              - Sid: SessionManager
                Effect: Allow
                Action:
                  - ssm:UpdateInstanceInformation
                  - ssmmessages:CreateControlChannel
                  - ssmmessages:CreateDataChannel
                  - ssmmessages:OpenControlChannel
                  - ssmmessages:OpenDataChannel
                Resource: "*"

  ClientPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: UsesTls
    Properties:
      Description: Lets a client of etcd read the CA, and so gives it full control of the cluster
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # The records and their listing tell `check` the age of the newest snapshot.
          - Effect: Allow
            Action: s3:GetObject
            Resource:
              - !Sub
                - arn:${AWS::Partition}:s3:::${Path}/ca/*
                - Path: !If [CreatesBucket, !Sub "${Bucket}/etcd", !Select [1, !Split ["//", !Sub "${Store}//"]]]
              - !Sub
                - arn:${AWS::Partition}:s3:::${Path}/generations/*.json
                - Path: !If [CreatesBucket, !Sub "${Bucket}/etcd", !Select [1, !Split ["//", !Sub "${Store}//"]]]
              - !Sub
                - arn:${AWS::Partition}:s3:::${Path}/snapshots/*.json
                - Path: !If [CreatesBucket, !Sub "${Bucket}/etcd", !Select [1, !Split ["//", !Sub "${Store}//"]]]
          - Effect: Allow
            Action: s3:ListBucket
            Resource:
              - !Sub
                - arn:${AWS::Partition}:s3:::${Name}
                - Name: !If [CreatesBucket, !Ref Bucket, !Select [2, !Split [/, !Sub "${Store}//"]]]
            Condition:
              StringLike:
                s3:prefix: ["*generations/", "*snapshots/"]

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref Role]

  Firewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: etcd members
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {Description: Clients, SourceSecurityGroupId: !Ref LoadBalancerFirewall, IpProtocol: tcp, FromPort: 2379, ToPort: 2379}
        - {Description: Health checks, SourceSecurityGroupId: !Ref LoadBalancerFirewall, IpProtocol: tcp, FromPort: 2381, ToPort: 2381}
        - {Description: Metrics of etcd, SourceSecurityGroupId: !Ref Clients, IpProtocol: tcp, FromPort: 2381, ToPort: 2381}
        - {Description: Metrics of cfn-ready, SourceSecurityGroupId: !Ref Clients, IpProtocol: tcp, FromPort: 9100, ToPort: 9100}

  BetweenMembers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Peers, and cfn-ready, which asks each member at its client port
      GroupId: !Ref Firewall
      SourceSecurityGroupId: !Ref Firewall
      IpProtocol: tcp
      FromPort: 2379
      ToPort: 2380

  Clients:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Clients of etcd
      VpcId: !Ref Vpc

  LoadBalancerFirewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The load balancer of etcd
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - {Description: Clients, SourceSecurityGroupId: !Ref Clients, IpProtocol: tcp, FromPort: 2379, ToPort: 2379}

  # Every update changes each member's address. This one lasts.
  LoadBalancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Type: network
      Scheme: internal
      Subnets: !Ref Subnets
      SecurityGroups: [!Ref LoadBalancerFirewall]
      LoadBalancerAttributes:
        # A zone has no member while its one member is replaced.
        - {Key: load_balancing.cross_zone.enabled, Value: "true"}

  TargetGroup:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref Vpc
      Protocol: TCP
      Port: 2379
      HealthCheckProtocol: HTTP
      HealthCheckPort: "2381"
      # A full database still serves reads, and the deletions that repair it.
      HealthCheckPath: /health?exclude=NOSPACE
      HealthCheckIntervalSeconds: 5
      HealthCheckTimeoutSeconds: 4
      HealthyThresholdCount: 2
      UnhealthyThresholdCount: 2
      TargetGroupAttributes:
        # The terminate hook begins only after this delay, and etcd's clients never hang up by themselves.
        - {Key: deregistration_delay.timeout_seconds, Value: "10"}
        - {Key: deregistration_delay.connection_termination.enabled, Value: "true"}
        # With it, two connections of one client through two zones can collide at a member.
        - {Key: preserve_client_ip.enabled, Value: "false"}

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref LoadBalancer
      Protocol: TCP
      Port: 2379
      DefaultActions: [{Type: forward, TargetGroupArn: !Ref TargetGroup}]

  Template:
    Type: AWS::EC2::LaunchTemplate
    DependsOn: BetweenMembers
    Properties:
      LaunchTemplateData:
        ImageId: !Ref Image
        InstanceType: !Ref InstanceType
        IamInstanceProfile: {Arn: !GetAtt Profile.Arn}
        SecurityGroupIds: [!Ref Firewall]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          # Ubuntu's root device. A restore needs three times the database's 2 GiB.
          - DeviceName: /dev/sda1
            Ebs: {Encrypted: true, VolumeType: gp3, VolumeSize: 20}
        UserData:
          Fn::Base64: !Sub
            - |
              #!/bin/bash
              set -euo pipefail

              # cfn-ready starts first and watches cloud-init, so a failure further down is signalled too.
              curl -fsSL --retry 5 --retry-all-errors -o /run/cfn-ready.deb '${PackageUrl}'
              echo '${PackageSha256}  /run/cfn-ready.deb' | sha256sum -c
              apt-get -o DPkg::Lock::Timeout=120 install -y /run/cfn-ready.deb
              mkdir -p /etc/cfn-ready /etc/systemd/system/etcd.service.d /etc/needrestart/conf.d
              cat >/etc/cfn-ready/config.toml <<EOT
              cloud-init = true
              units = ["cfn-ready-leave", "etcd"]
              store = "${StoreUrl}"

              [etcd]
              endpoints = ["${Scheme}://127.0.0.1:2379"]
              size = "group"
              ${TlsSettings}

              [join]
              env-file = "/run/cfn-ready/etcd.env"
              data-dir = "/var/lib/etcd/default"
              timeout = "$((${TimeoutMinutes} - 6))m"
              ${RestoreSetting}

              [run]
              timeout = "$((${TimeoutMinutes} - 5))m"
              # The old member is still there when the new one is ready.
              etcd-require = "all"

              [leave]
              lifecycle-hook = "leave"
              remove-member = true
              timeout = "8h"

              [signal]
              lifecycle-hook = "ready"
              stack = "${AWS::StackId}"
              resource = "Members"
              EOT
              systemctl enable --now --no-block cfn-ready.service cfn-ready-leave.service

              # This file is in /run, so that on no boot can etcd start before join has allowed it.
              cat >/etc/systemd/system/etcd.service.d/cfn-ready.conf <<EOT
              [Service]
              EnvironmentFile=/run/cfn-ready/etcd.env
              Environment=ETCD_LISTEN_CLIENT_URLS=${Scheme}://0.0.0.0:2379 ETCD_LISTEN_PEER_URLS=${Scheme}://0.0.0.0:2380
              Environment=ETCD_LISTEN_METRICS_URLS=http://0.0.0.0:2381
              Environment=ETCD_AUTO_COMPACTION_MODE=periodic ETCD_AUTO_COMPACTION_RETENTION=1h
              # etcd 3.4 needs this on arm64, and ignores it elsewhere.
              Environment=ETCD_UNSUPPORTED_ARCH=arm64
              TimeoutStartSec=0
              Restart=on-failure
              RestartSec=5
              EOT

              # Unless it is masked, the package starts a cluster of one.
              systemctl mask etcd.service
              apt-get update
              apt-get -o DPkg::Lock::Timeout=120 install -y --no-install-recommends etcd-server etcd-client prometheus-node-exporter
              systemctl unmask etcd.service

              # An unattended upgrade, of etcd or of a library, would restart members without the lock.
              echo 'Unattended-Upgrade::Package-Blacklist { "etcd"; };' >/etc/apt/apt.conf.d/60etcd
              cat >/etc/needrestart/conf.d/etcd.conf <<'EOT'
              $nrconf{override_rc}{qr(^etcd[.]service$)} = 0;
              EOT

              ${TlsSetup}
              systemctl enable cfn-ready-join.service
              systemctl enable --now --no-block etcd.service cfn-ready-snapshot.timer cfn-ready-metrics.timer
            - StoreUrl: !If [CreatesBucket, !Sub "s3://${Bucket}/etcd", !Ref Store]
              Scheme: !If [UsesTls, https, http]
              RestoreSetting: !If [Restores, !Sub 'restore-from = "${RestoreFrom}"', ""]
              TlsSettings: !If
                - UsesTls
                - !Sub |-
                  cacert = "/etc/etcd/pki/ca.crt"
                  cert = "/etc/etcd/pki/tls.crt"
                  key = "/etc/etcd/pki/tls.key"

                  [certificate]
                  out = "/etc/etcd/pki"
                  names = ["${LoadBalancer.DNSName}"]
                  create-ca = true
                - ""
              TlsSetup: !If
                - UsesTls
                - |
                  cat >/etc/systemd/system/etcd.service.d/tls.conf <<EOT
                  [Service]
                  Environment=ETCD_CLIENT_CERT_AUTH=true ETCD_TRUSTED_CA_FILE=/etc/etcd/pki/ca.crt
                  Environment=ETCD_CERT_FILE=/etc/etcd/pki/tls.crt ETCD_KEY_FILE=/etc/etcd/pki/tls.key
                  Environment=ETCD_PEER_CLIENT_CERT_AUTH=true ETCD_PEER_TRUSTED_CA_FILE=/etc/etcd/pki/ca.crt
                  Environment=ETCD_PEER_CERT_FILE=/etc/etcd/pki/tls.crt ETCD_PEER_KEY_FILE=/etc/etcd/pki/tls.key
                  EOT
                  install -d -o etcd -g etcd /etc/etcd/pki
                  systemctl start cfn-ready-certificate.service
                  systemctl enable --now cfn-ready-certificate.timer
                - ""

  Members:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: Listener
    CreationPolicy:
      ResourceSignal:
        Count: !Ref Size
        Timeout: !Sub PT${TimeoutMinutes}M
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MaxBatchSize: 1
        MinInstancesInService: 2
        # All but one. At 100, a failed update may wait an hour for an instance that never enters service.
        MinActiveInstancesPercent: 66
        WaitOnResourceSignals: true
        PauseTime: !Sub PT${TimeoutMinutes}M
        # Health checks stay on: a dead member is removed only once its instance is gone.
        SuspendProcesses: [AZRebalance]
    Properties:
      MinSize: !Ref Size
      DesiredCapacity: !Ref Size
      MaxSize: !Ref Size
      VPCZoneIdentifier: !Ref Subnets
      TargetGroupARNs: [!Ref TargetGroup]
      # Not ELB: without quorum every member fails that check, and would be terminated with its data.
      HealthCheckType: EC2
      LaunchTemplate:
        LaunchTemplateId: !Ref Template
        Version: !GetAtt Template.LatestVersionNumber
      # Hooks that are resources of their own can be deleted before the instances are.
      LifecycleHookSpecificationList:
        # An instance that fails to join is replaced, and so does not keep a rollback waiting.
        - LifecycleHookName: ready
          LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
          # This covers the boot until cfn-ready starts. Its heartbeats cover the wait.
          HeartbeatTimeout: 300
          DefaultResult: ABANDON
        - LifecycleHookName: leave
          LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
          # A hook ends after 100 of these, which is why `leave` waits for 8 hours at most.
          HeartbeatTimeout: 300
          DefaultResult: ABANDON

Outputs:
  Endpoint:
    Description: The URL for etcd's clients
    Value: !Sub
      - ${Scheme}://${LoadBalancer.DNSName}:2379
      - Scheme: !If [UsesTls, https, http]
  ClientSecurityGroup:
    Description: Add it to each client, and to Prometheus
    Value: !Ref Clients
  ClientPolicy:
    Condition: UsesTls
    Description: Attach it to each client's role, for `cfn-ready certificate`
    Value: !Ref ClientPolicy
  SecurityGroup:
    Description: The members' security group
    Value: !Ref Firewall
  Store:
    Description: The value of `--store`, for `cfn-ready certificate`, `snapshot` and `recover`
    Value: !If [CreatesBucket, !Sub "s3://${Bucket}/etcd", !Ref Store]
