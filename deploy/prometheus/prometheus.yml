# For deploy/compose. Elsewhere, keep the job's name and list every replica.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: wharfage
    authorization:
      credentials_file: /run/secrets/wharfage/METRICS_TOKEN
    static_configs:
      - targets: ["wharfage:4100"]
