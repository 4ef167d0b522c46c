apiVersion: 1
providers:
  - name: freshrec
    type: file
    options: {path: /etc/grafana/boards}
