apiVersion: v1
kind: ServiceAccount
metadata:
  name: wharfage
  # For workload identity, add your platform's annotation, such as eks.amazonaws.com/role-arn.
