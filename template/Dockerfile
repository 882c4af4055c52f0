FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.* ./
COPY src src
RUN cargo build --release

FROM gcr.io/distroless/cc-debian12
COPY --from=build /src/target/release/my-operator /my-operator
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/my-operator"]
