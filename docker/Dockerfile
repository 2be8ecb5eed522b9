# From the checkout's root:
#   docker build -f docker/Dockerfile -t sardine .
#   docker build -f docker/Dockerfile -t sardine:cuda --build-arg DEVICE=cuda .
# A toolchain and its base must be one release of one distribution.
ARG DEVICE=cpu
ARG CPU_BASE=debian:12-slim
ARG CUDA_BASE=ubuntu:24.04
ARG CUDA_TOOLCHAIN=nvidia/cuda:13.0.2-devel-ubuntu24.04

FROM ${CPU_BASE} AS cpu-toolchain

FROM ${CPU_BASE} AS cpu-base

FROM ${CUDA_TOOLCHAIN} AS cuda-toolchain

# CUDA's runtime is inside the binary, and the container's runtime mounts the driver. Several GPUs
# need NCCL too, which the toolchain has.
FROM ${CUDA_BASE} AS cuda-base
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=type=bind,from=cuda-toolchain,source=/usr,target=/toolchain \
    install -m 644 /toolchain/lib/*/libnccl.so.2 /usr/local/lib/ && \
    cp -r /toolchain/share/doc/libnccl2 /usr/share/doc/ && \
    ldconfig

FROM ${DEVICE}-toolchain AS build
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN bash -ec 'ROOT=/src; . scripts/setup.sh; \
      install_packages "${SERVER_PACKAGES[@]}" ccache dpkg-dev file'
COPY . .
ARG CMAKE_FLAGS=
ARG CCACHE_DIR=/ccache
RUN --mount=type=cache,id=sardine-ccache,target=/ccache \
    cmake --preset package ${CMAKE_FLAGS} && \
    cmake --build build-package --target sardine && \
    cpack --config build-package/CPackConfig.cmake -D CPACK_COMPONENTS_ALL=server -B /packages

FROM ${DEVICE}-base
ARG DEVICE
LABEL org.opencontainers.image.licenses=Apache-2.0
# The user comes first, so that it has this number whatever the package does.
RUN --mount=type=bind,from=build,source=/packages,target=/packages \
    groupadd --gid 10001 sardine && \
    useradd --uid 10001 --gid 10001 --home-dir /models --shell /usr/sbin/nologin sardine && \
    install -d -o sardine -g sardine /models && \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates /packages/sardine_*.deb && \
    apt-get clean && \
    rm -rf /var/lib/apt/lists/*
# With a named device, a CUDA container that was given no GPU fails, and does not serve slowly.
ENV HF_HOME=/models SARDINE_HOST=0.0.0.0 SARDINE_DEVICE=${DEVICE}
USER 10001:10001
VOLUME /models
EXPOSE 8000 50051
HEALTHCHECK --interval=10s --timeout=10s --start-period=30m CMD ["sardine", "health"]
ENTRYPOINT ["sardine"]
CMD ["serve"]
