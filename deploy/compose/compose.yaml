# The whole stack on one machine. docs/deployment.md says how to make the keys and start it.
# Kafka, Redis and Prometheus have no passwords here, so every port is on the host's loopback only.
name: freshrec

x-freshrec: &freshrec
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  worker:
    <<: *freshrec
    build: {context: ../.., dockerfile: services/worker/Dockerfile}
    environment:
      FRESHREC_CONFIG: /etc/freshrec/freshrec.toml
      FRESHREC_METRICS_KEY: ${FRESHREC_METRICS_KEY:?see docs/deployment.md}
    volumes:
      - ../../services/worker/freshrec.toml:/etc/freshrec/freshrec.toml:ro
      - worker:/var/lib/freshrec
    stop_grace_period: 2m # for its last snapshot

  reader:
    <<: *freshrec
    build: {context: ../.., dockerfile: services/reader/Dockerfile}
    environment:
      FRESHREC_CONFIG: /etc/freshrec/freshrec.toml
      FRESHREC_READ_KEY: ${FRESHREC_READ_KEY:?see docs/deployment.md}
      FRESHREC_WRITE_KEY: ${FRESHREC_WRITE_KEY:?see docs/deployment.md}
    volumes:
      - ../../services/reader/freshrec.toml:/etc/freshrec/freshrec.toml:ro
    ports: ["127.0.0.1:8000:8000"]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9094:9094"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 20s
      timeout: 20s
      start_period: 1m

  redis:
    image: redis:7.4-alpine
    restart: unless-stopped
    # Workers refill an empty Redis, and a dump on disk would keep forgotten users.
    command: [redis-server, --save, "", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [metrics_key, read_key]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?see docs/deployment.md}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/boards/freshrec.json
    volumes:
      - ./grafana-source.yml:/etc/grafana/provisioning/datasources/freshrec.yml:ro
      - ./grafana-boards.yml:/etc/grafana/provisioning/dashboards/freshrec.yml:ro
      - ../grafana:/etc/grafana/boards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]

secrets:
  metrics_key: {environment: FRESHREC_METRICS_KEY}
  read_key: {environment: FRESHREC_READ_KEY}

volumes:
  worker:
  kafka:
  prometheus:
  grafana:
