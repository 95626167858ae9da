FROM debian:12-slim AS build
COPY . /source
RUN /source/dev package

FROM debian:12-slim
RUN --mount=from=build,source=/source/build/deb,target=/deb \
    apt-get update && apt-get install -y --no-install-recommends /deb/chaski_*.deb && \
    rm -r /var/lib/apt/lists/* && useradd --create-home chaski && install -d -o chaski /models
USER chaski
ENV HF_HOME=/models
VOLUME /models
EXPOSE 8000 8001
ENTRYPOINT ["chaski"]
