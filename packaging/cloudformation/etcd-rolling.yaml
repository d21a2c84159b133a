AWSTemplateFormatVersion: "2010-09-09"
Description: >-
  Three etcd members on Ubuntu, replaced one at a time. The next one is terminated only after
  cfn-ready has seen that the cluster can spare it. etcd runs without TLS, behind its security group.

Parameters:
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets with a route to the package mirrors, PackageUrl and the AWS APIs
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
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
  TimeoutMinutes:
    Type: Number
    Description: >-
      How long creation, and each step of an update, waits for a signal.
      cfn-ready gives up five minutes earlier, so that its verdict arrives in time.
    Default: 20
    MinValue: 8
    MaxValue: 60

Resources:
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
              - Sid: CfnReady
                Effect: Allow
                Action: cloudformation:SignalResource
                Resource: !Ref AWS::StackId
              # For the user data. This action cannot be limited to a resource.
              - Sid: FindPeers
                Effect: Allow
                Action: ec2:DescribeInstances
                Resource: "*"

  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref Role]

  Firewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: etcd members
      VpcId: !Ref Vpc

  BetweenMembers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      Description: Peers, and cfn-ready, which asks each member at its client port
      GroupId: !Ref Firewall
      SourceSecurityGroupId: !Ref Firewall
      IpProtocol: tcp
      FromPort: 2379
      ToPort: 2380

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
        UserData:
          Fn::Base64: !Sub |
            #!/bin/bash
            set -euo pipefail

            # cfn-ready starts first and watches cloud-final, so a failure further down is signalled too.
            curl -fsSL --retry 5 --retry-all-errors -o /run/cfn-ready.deb '${PackageUrl}'
            echo '${PackageSha256}  /run/cfn-ready.deb' | sha256sum -c
            apt-get -o DPkg::Lock::Timeout=120 install -y /run/cfn-ready.deb
            mkdir -p /etc/cfn-ready
            cat >/etc/cfn-ready/config.toml <<EOT
            units = ["cloud-final", "etcd"]

            [etcd]
            endpoints = ["http://127.0.0.1:2379"]
            size = 3

            [run]
            timeout = "$((${TimeoutMinutes} - 5))m"

            [signal]
            stack = "${AWS::StackId}"
            resource = "Members"
            EOT
            systemctl enable --now --no-block cfn-ready.service

            # Unless it is masked, the package starts a cluster of one.
            systemctl mask etcd.service
            apt-get update
            apt-get -o DPkg::Lock::Timeout=120 install -y etcd-server etcd-client
            snap install aws-cli --classic
            name=$(cloud-init query instance_id)

            # Prints the group's instances as id=peer-url, a line each.
            instances() {
              /snap/bin/aws ec2 describe-instances --region '${AWS::Region}' --output text \
                --query 'Reservations[].Instances[].[InstanceId,PrivateIpAddress]' --filters \
                'Name=tag:aws:cloudformation:stack-id,Values=${AWS::StackId}' \
                Name=tag:aws:cloudformation:logical-id,Values=Members \
                Name=instance-state-name,Values=pending,running | awk '{print $1 "=http://" $2 ":2380"}' | sort
            }

            # Sets $peer, $cluster and $state, and takes the place of any member whose instance is gone.
            join() {
              cluster=$(instances) && [ "$(wc -l <<<"$cluster")" = 3 ] || return
              peer=$(sed -n "s/^$name=//p" <<<"$cluster") && [ -n "$peer" ] || return
              ETCDCTL_ENDPOINTS=$(grep -v "^$name=" <<<"$cluster" | sed 's/.*=//; s/2380$/2379/' | paste -sd,)
              export ETCDCTL_ENDPOINTS
              state=new
              members=$(etcdctl member list) || return 0
              state=existing
              # A member that has never started has no name yet.
              while IFS=, read -r id _ member url _; do
                grep -qF "$member=$url" <<<"$cluster" || { etcdctl member remove "$id"; return 1; }
              done < <(tr -d ' ' <<<"$members")
              grep -qF "$peer" <<<"$members" || etcdctl member add "$name" --peer-urls "$peer"
            }
            until join; do sleep 5; done

            cat >/etc/default/etcd <<EOT
            ETCD_NAME=$name
            ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380
            ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379
            ETCD_INITIAL_ADVERTISE_PEER_URLS=$peer
            ETCD_ADVERTISE_CLIENT_URLS=${!peer%:*}:2379
            ETCD_INITIAL_CLUSTER=$(paste -sd, <<<"$cluster")
            ETCD_INITIAL_CLUSTER_STATE=$state
            EOT
            systemctl unmask etcd.service
            systemctl enable --now --no-block etcd.service

  Members:
    Type: AWS::AutoScaling::AutoScalingGroup
    CreationPolicy:
      ResourceSignal:
        Count: 3
        Timeout: !Sub PT${TimeoutMinutes}M
    UpdatePolicy:
      AutoScalingRollingUpdate:
        MaxBatchSize: 1
        MinInstancesInService: 2
        WaitOnResourceSignals: true
        PauseTime: !Sub PT${TimeoutMinutes}M
        SuspendProcesses: [AZRebalance, HealthCheck, ReplaceUnhealthy]
    Properties:
      # With no room for a fourth, the old member goes before the new one comes.
      MinSize: "3"
      MaxSize: "3"
      VPCZoneIdentifier: !Ref Subnets
      LaunchTemplate:
        LaunchTemplateId: !Ref Template
        Version: !GetAtt Template.LatestVersionNumber

Outputs:
  SecurityGroup:
    Description: Open its port 2379 to etcd's clients
    Value: !Ref Firewall
