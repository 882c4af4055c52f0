# From the repository's root: docker build -f deploy/Dockerfile -t watchkeep:0.2.0 .
# `cargo image` builds the same image without Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && deploy/make-rootfs target/release/watchkeep /rootfs

FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENTRYPOINT ["/watchkeep"]
