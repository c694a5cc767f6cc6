# A cluster on one Docker host. docs/clusters.md explains it.
#
#   docker compose up --build --detach
#   QFLEET_TRAIN="pong actors.count=8" QFLEET_RUN=pong docker compose up --detach --scale actor=2
#   docker compose exec head qfleet status /runs/pong
#
# Only the dashboards are published, and only on loopback.
name: qfleet

x-node: &node
  image: qfleet
  pull_policy: never
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  shm_size: 1gb
  environment:
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN_PATH: /token/ray

x-worker: &worker
  <<: *node
  restart: on-failure
  volumes: ["token:/token:ro"]

services:
  # Ray's head and the supervisor. It depends on the workers so that it is stopped first, while it can checkpoint.
  head:
    <<: *node
    command: >-
      head.sh /runs/${QFLEET_RUN:-run} ${QFLEET_TRAIN:-cartpole} monitoring.host=0.0.0.0 monitoring.port=9464
    depends_on: [learner, replay, actor]
    stop_grace_period: 5m
    ports: ["127.0.0.1:9464:9464"]
    working_dir: /work
    volumes: ["token:/token", "runs:/runs", "${QFLEET_FILES:-.}:/work:ro"]

  # For a GPU, add: -f docker-compose.yml -f deploy/compose.gpu.yml
  learner:
    <<: *worker
    command: [worker.sh, "head:6379", --num-cpus=0, '--resources={"qfleet_learner": 1}']

  replay:
    <<: *worker
    command: [worker.sh, "head:6379", --num-cpus=0, '--resources={"qfleet_shard": ${QFLEET_SHARDS_PER_NODE:-4}}']

  actor:
    <<: *worker
    command: [worker.sh, "head:6379", "--num-cpus=${QFLEET_ACTORS_PER_NODE:-4}"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./deploy/monitoring/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes: ["./deploy/monitoring/grafana:/etc/grafana/provisioning:ro"]

volumes:
  token:
  runs:
  prometheus:
