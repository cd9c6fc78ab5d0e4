# From the top of the checkout: docker build -f packaging/Dockerfile -t pharos .
FROM debian:12 AS build
RUN apt-get update && apt-get install -y --no-install-recommends make ca-certificates
COPY . /src
RUN make -C /src install PREFIX=/opt/pharos

FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 pharos && install -d -o pharos /beacon/data /beacon/data/datasets
COPY --from=build /opt/pharos /opt/pharos
ENV PATH=/opt/pharos/bin:$PATH \
    BEACON_DATA_DIR=/beacon/data \
    BEACON_HOST=0.0.0.0 \
    BEACON_FLIGHT_SQL_HOST=0.0.0.0
USER pharos
WORKDIR /beacon
VOLUME /beacon/data
EXPOSE 5001 32011
ENTRYPOINT ["pharos"]
CMD ["serve"]
