# One replica on GPUS of this machine's GPUs:
#   GPUS=2 docker compose -f compose.yaml -f compose.cuda.yaml up -d
services:
  sardine:
    image: sardine:cuda
    build:
      args: {DEVICE: cuda}
    deploy:
      replicas: 1  # Compose would give each replica the same GPUs.
      resources:
        limits:
          cpus: ${CPUS:-8}
        reservations:
          devices:
            - {driver: nvidia, count: "${GPUS:-1}", capabilities: [gpu]}
    environment:
      SARDINE_TENSOR_PARALLEL_SIZE: ${GPUS:-1}
    shm_size: 8gb  # NCCL needs more than a container's 64 MiB.
