# UNTESTED: no container engine has built or run this file. See docs/deployment.md.
#
#   docker build -t millrace .
#   docker run --security-opt seccomp=packaging/docker/seccomp.json --ulimit memlock=1073741824 \
#     --stop-timeout 180 -v millrace:/var/lib/millrace -p 127.0.0.1:9092:9092 millrace

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/package --out /package tarball \
 && mkdir /prefix \
 && tar -xf /package/millrace-*.tar.gz -C /prefix --strip-components=1

FROM debian:bookworm-slim
RUN useradd --uid 9092 --user-group --no-create-home --home-dir /var/lib/millrace --shell /usr/sbin/nologin millrace \
 && install -d -m 750 -o millrace -g millrace /var/lib/millrace
COPY --from=build /prefix /usr/local
COPY packaging/docker/server.properties /etc/millrace/server.properties
USER 9092:9092
WORKDIR /var/lib/millrace
VOLUME /var/lib/millrace
EXPOSE 9092
ENTRYPOINT ["millrace"]
CMD ["server", "/etc/millrace/server.properties"]
