# Four members that train one model on a task file, a seed that keeps it, and the dashboard at
# http://localhost:8765:
#   FOLDER=/path/to/data TASKS=tickets.csv docker compose -f docker/team.yaml up --build
#   docker compose -f docker/team.yaml exec seed swarmnode export model
#   docker compose -f docker/team.yaml cp seed:/data/model .
name: swarmnode-team

x-common: &common
  image: swarmnode
  pull_policy: never # the seed builds it, and the others wait for the seed
  init: true
  restart: on-failure
  stop_grace_period: 2m

x-member: &member
  <<: *common
  depends_on:
    seed: { condition: service_healthy }
  entrypoint: [sh, -c]
  command: ['exec swarmnode join "$$(swarmnode invite --home /seed)"']
  environment:
    SWARMNODE_MINUTES: ${MINUTES:-10}

services:
  seed:
    <<: *common
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    pull_policy: build
    entrypoint: [sh, -c]
    command:
      - >-
        test -e "$$SWARMNODE_HOME/swarms/"*/manifest.msgpack ||
        swarmnode create team --shared-model "$$MODEL" --tasks "/tasks/$$TASKS";
        exec swarmnode seed
    environment:
      MODEL: ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
      TASKS: ${TASKS:-tickets.csv}
      SWARMNODE_ANNOUNCE: /dns4/seed/tcp/4001
    healthcheck: { test: [CMD, swarmnode, status, --check], interval: 5s }
    volumes: [seed:/data, models:/models, "${FOLDER:-../examples/tasks}:/tasks:ro"]
  member-1:
    <<: *member
    volumes: [member-1:/data, models:/models, "seed:/seed:ro"]
  member-2:
    <<: *member
    volumes: [member-2:/data, models:/models, "seed:/seed:ro"]
  member-3:
    <<: *member
    volumes: [member-3:/data, models:/models, "seed:/seed:ro"]
  member-4:
    <<: *member
    volumes: [member-4:/data, models:/models, "seed:/seed:ro"]
  dashboard:
    <<: *member
    command: [exec swarmnode dashboard --home /seed --host 0.0.0.0 --port 8765]
    ports: ["127.0.0.1:8765:8765"]
    volumes: ["seed:/seed"]

volumes: { seed: {}, member-1: {}, member-2: {}, member-3: {}, member-4: {}, models: {} }
