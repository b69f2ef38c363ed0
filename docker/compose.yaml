# A seed, three nodes and the dashboard, at http://localhost:8765:
#   docker compose -f docker/compose.yaml up --build
name: swarmnode

x-common: &common
  image: swarmnode
  pull_policy: never # the seed builds it, and the others wait for the seed
  init: true
  restart: unless-stopped
  stop_grace_period: 2m

x-node: &node
  <<: *common
  depends_on:
    seed: { condition: service_healthy }
  entrypoint: [sh, -c]
  command: ['exec swarmnode join "$$(swarmnode invite --home /seed)"']
  environment:
    SWARMNODE_MODEL: ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}

services:
  seed:
    <<: *common
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    pull_policy: build
    entrypoint: [sh, -c]
    command: ['test -e "$$SWARMNODE_HOME/swarms/"*/manifest.msgpack || swarmnode create compose --private; exec swarmnode seed']
    environment:
      SWARMNODE_ANNOUNCE: /dns4/seed/tcp/4001
    healthcheck: { test: [CMD, swarmnode, status, --check], interval: 5s }
    volumes: [seed:/data]
  node-1:
    <<: *node
    volumes: [node-1:/data, models:/models, "seed:/seed:ro"]
  node-2:
    <<: *node
    volumes: [node-2:/data, models:/models, "seed:/seed:ro"]
  node-3:
    <<: *node
    volumes: [node-3:/data, models:/models, "seed:/seed:ro"]
  dashboard:
    <<: *node
    command: ['exec swarmnode dashboard "$$(swarmnode invite --home /seed)" --host 0.0.0.0 --port 8765']
    ports: ["127.0.0.1:8765:8765"]
    volumes: [dashboard:/data, "seed:/seed:ro"]

volumes: { seed: {}, node-1: {}, node-2: {}, node-3: {}, dashboard: {}, models: {} }
