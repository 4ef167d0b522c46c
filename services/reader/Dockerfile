# From the repository's root: docker build -f services/reader/Dockerfile -t freshrec-reader .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY README.md constraints.txt pyproject.toml ./
COPY src src
RUN python -m venv /opt/freshrec \
    && /opt/freshrec/bin/pip install --no-cache-dir --constraint constraints.txt .
# For families of CPUs, because the builder's own model need not be the host's.
RUN NUMBA_CACHE_DIR=/opt/freshrec/kernels /opt/freshrec/bin/freshrec compile --portable

FROM python:3.11-slim-bookworm
COPY --from=build /opt/freshrec /opt/freshrec
RUN useradd --uid 10001 --user-group --no-create-home freshrec
ENV PATH=/opt/freshrec/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/freshrec/kernels \
    FRESHREC_HOST=0.0.0.0 \
    FRESHREC_PORT=8000
USER 10001:10001
WORKDIR /tmp
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['FRESHREC_PORT'])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["freshrec"]
CMD ["reader"]
