# docs/deploy.md says how to use this, and how far it has been checked.

FROM rust:1.100-slim-bookworm AS rust

# Kernels from CUDA 12 load on drivers from 525 on; CUDA 13's would need 580.
FROM nvidia/cuda:12.4.1-devel-ubuntu22.04 AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup NVCC=/usr/local/cuda/bin/nvcc
ENV PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# The kernels are inside the binary, and it opens the driver only if there is one, so nothing of CUDA is needed here.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data trieage \
    && install --directory --owner trieage --group trieage /data /models
COPY --from=build /source/target/release/trieage /usr/local/bin/trieage
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/trieage/
ENV HOME=/data HF_HOME=/models NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /data
EXPOSE 8080
ENTRYPOINT ["trieage"]
CMD ["--help"]
