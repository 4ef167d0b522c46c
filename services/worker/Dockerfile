# From the repository's root: docker build -f services/worker/Dockerfile -t freshrec-worker .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY README.md constraints.txt pyproject.toml ./
COPY src src
RUN python -m venv /opt/freshrec \
    && /opt/freshrec/bin/pip install --no-cache-dir --constraint constraints.txt ".[registry]"
# For families of CPUs, because the builder's own model need not be the host's.
RUN NUMBA_CACHE_DIR=/opt/freshrec/kernels /opt/freshrec/bin/freshrec compile --portable

FROM python:3.11-slim-bookworm
COPY --from=build /opt/freshrec /opt/freshrec
RUN useradd --uid 10001 --user-group --no-create-home freshrec \
    && install -d -o freshrec -g freshrec -m 700 /var/lib/freshrec
ENV PATH=/opt/freshrec/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/freshrec/kernels \
    FRESHREC_DATA=/var/lib/freshrec/data \
    FRESHREC_METRICS_HOST=0.0.0.0 \
    FRESHREC_METRICS_PORT=9108
USER 10001:10001
WORKDIR /var/lib/freshrec
VOLUME /var/lib/freshrec
EXPOSE 9108
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['FRESHREC_METRICS_PORT'])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["freshrec"]
CMD ["worker"]
