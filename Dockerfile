ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
# An empty crate first: the dependencies get a layer that outlives changes to src/.
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY build build
RUN mkdir src && touch src/lib.rs && echo 'fn main() {}' >src/main.rs \
    && cargo build --release --locked \
    && rm -r src
COPY src src
# COPY keeps the files' old times, and cargo would take the empty crate for fresh.
RUN touch src/lib.rs src/main.rs && cargo install --locked --path . --root /out

FROM ${BUILD_IMAGE} AS tools
COPY scripts/fetch-tools /
RUN /fetch-tools /out

FROM ${RUNTIME_IMAGE}
# A base that has all three needs no package mirror.
RUN if ! { command -v git && command -v ssh && test -s /etc/ssl/certs/ca-certificates.crt; }; then \
        apt-get update \
        && apt-get install -y --no-install-recommends ca-certificates git openssh-client \
        && rm -rf /var/lib/apt/lists/*; \
    fi
# The checkout belongs to the runner's user, and git distrusts another user's repository.
RUN git config --system --add safe.directory /github/workspace
COPY --from=tools /out/ /usr/local/bin/
COPY --from=build /out/bin/mfd /usr/local/bin/mfd
# A base with an older glibc than the builder's must fail here, and not in a deploy.
RUN mfd --version
# mfd dispatches on its name. A shell wrapper would drop the INPUT_* variables that have hyphens.
RUN ln -s mfd /usr/local/bin/mfd-action && ln -s mfd /usr/local/bin/mfd-action-post
# No USER: only root can write the files that the runner mounts.
ENTRYPOINT ["/usr/local/bin/mfd"]
