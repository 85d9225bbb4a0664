# docs/deploy.md has the commands. With no NVIDIA card, add compose.cpu.yaml.
name: trieage

x-confined: &confined
  build: .
  image: trieage
  pull_policy: build
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: ["/tmp:size=64m"]

x-limits: &limits
  memory: ${TRIEAGE_MEMORY:-8g}
  pids: 1024

x-on-the-card: &on-the-card
  resources:
    limits: *limits
    reservations:
      devices:
        - driver: nvidia
          device_ids: ["${TRIEAGE_GPU:-0}"]
          capabilities: [gpu]

services:
  fetch:
    <<: *confined
    profiles: [once]
    command: [fetch]
    environment:
      TRIEAGE_MODEL:
      HF_TOKEN:
      HF_ENDPOINT:
    volumes: ["models:/models"]
    networks: [outside]
    deploy:
      resources:
        limits: *limits

  experiment:
    <<: *confined
    profiles: [once]
    command: [experiment]
    environment:
      TRIEAGE_MODEL:
      HF_HUB_OFFLINE: "1"
    volumes: ["models:/models:ro", "data:/data"]
    network_mode: none
    deploy: *on-the-card

  serve:
    <<: *confined
    command: [serve, --task, tickets, --host, 0.0.0.0, --port, "8080"]
    environment:
      TRIEAGE_MODEL:
      TRIEAGE_API_KEY:
      HF_HUB_OFFLINE: "1"
    volumes: ["models:/models:ro", "data:/data"]
    # Docker publishes no port from a network that has no way out, so the host calls this address.
    networks:
      inside:
        ipv4_address: ${TRIEAGE_SUBNET:-172.30.80}.80
    deploy: *on-the-card
    restart: on-failure:3
    healthcheck:
      # The image has no HTTP client, but bash can open a socket.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/8080 &&
          printf 'GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3 &&
          head -n 1 <&3 | grep -q ' 200 '
      interval: 30s
      timeout: 5s
      start_period: 2m

networks:
  outside:
  inside:
    internal: true
    ipam:
      config:
        - subnet: ${TRIEAGE_SUBNET:-172.30.80}.0/24

volumes:
  models:
  data:
