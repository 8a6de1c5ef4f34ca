# From the root of a checkout: docker build --file deploy/Dockerfile --tag wharfage .

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin wharfage \
    && cp target/release/wharfage /usr/local/bin/

FROM debian:trixie-slim
# Debian drops a package's old versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 wharfage \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/wharfage --no-create-home --shell /usr/sbin/nologin wharfage \
    && install --directory --owner 10001 --group 10001 /var/lib/wharfage /var/lib/wharfage/archive
COPY --from=build /usr/local/bin/wharfage /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/wharfage/

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/wharfage
ENV WHARFAGE_CONFIG=/etc/wharfage/wharfage.toml \
    WHARFAGE_LISTEN=0.0.0.0:4100
EXPOSE 4100
# With admin.tls, change this to https. The certificate is not for 127.0.0.1, so curl does not verify it.
ENV HEALTHCHECK_URL=http://127.0.0.1:4100/ready
HEALTHCHECK --interval=10s --timeout=3s --start-period=5m \
    CMD ["sh", "-c", "curl --fail --silent --insecure --noproxy '*' \"$HEALTHCHECK_URL\" || exit 1"]
ENTRYPOINT ["wharfage"]
CMD ["run"]
