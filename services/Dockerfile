# The build stage has a compiler, because not every dependency has a wheel for ARM.
FROM python:3.14-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY configs configs
COPY linesim linesim
RUN python -m venv /opt/linesim \
    && /opt/linesim/bin/pip install --no-cache-dir --constraint constraints.txt '.[mqtt,postgres]'

FROM python:3.14-slim-trixie
COPY --from=build /opt/linesim /opt/linesim
RUN useradd --uid 10001 linesim && install -d -o linesim /data /cache
ENV PATH=/opt/linesim/bin:$PATH
ENV XDG_CACHE_HOME=/cache
# The glibc tuning that `linesim run` applies: MALLOC_ENVIRONMENT in linesim/runtime/heap.py.
ENV MALLOC_MMAP_THRESHOLD_=33554432
ENV MALLOC_TRIM_THRESHOLD_=67108864
ENV MALLOC_ARENA_MAX=1
USER 10001
WORKDIR /data
ENTRYPOINT ["linesim"]
CMD ["--help"]
