# Put Suisha beside the function, on Linux with Python 3.12, and deploy:
#   pip install --target . ../.. && sam deploy --guided
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Suisha handlers on Lambda, pushed by a mapping and drained on a schedule.

Globals:
  Function:
    Runtime: python3.12
    CodeUri: .
    MemorySize: 512
    Environment:
      Variables:
        SUISHA_BROKER: sqs
        SUISHA_QUEUE_URLS: !Sub orders=${Orders},emails=${Emails}

Resources:
  Orders:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 180 # Six times the function's timeout.
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt OrdersDead.Arn
        maxReceiveCount: 100

  OrdersDead:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  Emails:
    Type: AWS::SQS::Queue
    Properties:
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt EmailsDead.Arn
        maxReceiveCount: 100

  EmailsDead:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600

  PushOrders:
    Type: AWS::Serverless::Function
    Properties:
      Handler: function.push_orders
      Timeout: 30
      Policies:
        - Statement:
            - Effect: Allow
              Action:
                - sqs:ReceiveMessage
                - sqs:DeleteMessage
                - sqs:ChangeMessageVisibility
                - sqs:GetQueueAttributes
              Resource: !GetAtt Orders.Arn
            - Effect: Allow
              Action: sqs:SendMessage
              Resource:
                - !GetAtt OrdersDead.Arn
                - !GetAtt Emails.Arn
      Events:
        Orders:
          Type: SQS
          Properties:
            Queue: !GetAtt Orders.Arn
            FunctionResponseTypes:
              - ReportBatchItemFailures

  DrainEmails:
    Type: AWS::Serverless::Function
    Properties:
      Handler: function.drain_emails
      Timeout: 280
      Policies:
        - Statement:
            - Effect: Allow
              Action:
                - sqs:ReceiveMessage
                - sqs:DeleteMessage
                - sqs:ChangeMessageVisibility
                - sqs:GetQueueAttributes
                - sqs:SendMessage # A job retries as a new copy.
              Resource: !GetAtt Emails.Arn
            - Effect: Allow
              Action: sqs:SendMessage
              Resource: !GetAtt EmailsDead.Arn
      Events:
        EveryFiveMinutes:
          Type: Schedule
          Properties:
            Schedule: rate(5 minutes)
