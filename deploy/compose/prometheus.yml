global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: freshrec-worker
    authorization: {credentials_file: /run/secrets/metrics_key}
    dns_sd_configs: # finds every replica after --scale worker=N
      - {names: [worker], type: A, port: 9108, refresh_interval: 15s}
  - job_name: freshrec-reader
    authorization: {credentials_file: /run/secrets/read_key} # for the experiments' metrics
    static_configs:
      - targets: ["reader:8000"]
