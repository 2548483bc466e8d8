FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin moorline

FROM debian:bookworm-slim
RUN useradd --uid 10001 --user-group moorline \
    && install -d -o moorline -g moorline -m 700 /var/lib/moorline
COPY --from=build /source/target/release/moorline /usr/local/bin/moorline
USER 10001
# Bans, spend and the order journal must outlive the container.
ENV MOORLINE_STATE_DIR=/var/lib/moorline
VOLUME /var/lib/moorline
WORKDIR /etc/moorline
ENTRYPOINT ["moorline"]
CMD ["run"]
