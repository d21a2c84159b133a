# fault: an instance counts only a signal whose id is its own.
Resources:
  Wiki:
    Type: AWS::EC2::Instance
    CreationPolicy:
      ResourceSignal: {Timeout: PT15M}
    Properties:
      ImageId: ami-00000000000000001
      UserData:
        Fn::Base64: !Sub |
          #!/bin/bash
          dnf install -y httpd
          aws cloudformation signal-resource --region ${AWS::Region} --stack-name ${AWS::StackName} --logical-resource-id Wiki --unique-id wiki-is-up --status SUCCESS
