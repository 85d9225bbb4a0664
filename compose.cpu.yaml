# With no NVIDIA card: docker compose -f compose.yaml -f compose.cpu.yaml …
services:
  experiment:
    entrypoint: [trieage, --device, cpu]
    deploy:
      resources:
        reservations: !reset null

  serve:
    entrypoint: [trieage, --device, cpu]
    deploy:
      resources:
        reservations: !reset null
