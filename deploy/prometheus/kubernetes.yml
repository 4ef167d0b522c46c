# For a Prometheus inside the cluster. Mount the Secret's two keys at their credentials_file.
rule_files: [alerts.yml]

scrape_configs:
  - job_name: freshrec-worker
    authorization: {credentials_file: /etc/freshrec/metrics-key}
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [freshrec]}
        selectors:
          - {role: pod, label: "app.kubernetes.io/name=freshrec,app.kubernetes.io/component=worker"}
    relabel_configs: &names
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
  - job_name: freshrec-reader
    authorization: {credentials_file: /etc/freshrec/read-key} # for the experiments' metrics
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [freshrec]}
        selectors:
          - {role: pod, label: "app.kubernetes.io/name=freshrec,app.kubernetes.io/component=reader"}
    relabel_configs: *names
