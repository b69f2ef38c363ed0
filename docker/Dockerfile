# From the repository's root:
#   docker build -f docker/Dockerfile -t swarmnode .
#   docker build -f docker/Dockerfile -t swarmnode:cuda --target cuda .
FROM python:3.11-slim AS base
RUN useradd --create-home --uid 1000 node && install -d -o node -g node /data /models
ENV SWARMNODE_HOME=/data \
    SWARMNODE_LISTEN=/ip4/0.0.0.0/tcp/4001 \
    HF_HOME=/models \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1
WORKDIR /src
COPY constraints.txt ./
VOLUME ["/data", "/models"]
EXPOSE 4001
HEALTHCHECK --interval=30s --timeout=20s --start-period=2m CMD ["swarmnode", "status", "--check"]
ENTRYPOINT ["swarmnode"]
CMD ["join"]

# torch's default wheels bring the CUDA libraries. The host needs the NVIDIA driver and container toolkit.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install -c constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY swarmnode swarmnode
RUN pip install -c constraints.txt .
USER node
WORKDIR /data

FROM base AS cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install -c constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY swarmnode swarmnode
RUN pip install -c constraints.txt .
USER node
WORKDIR /data
