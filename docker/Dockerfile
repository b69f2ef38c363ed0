# From the repository's root:
#   docker build -f docker/Dockerfile -t swarmnode .
#   docker build -f docker/Dockerfile -t swarmnode:cuda --target cuda .
FROM condaforge/miniforge3 AS base
RUN useradd --create-home --uid 10001 node && install -d -o node -g node /data /models
ENV SWARMNODE_HOME=/data \
    SWARMNODE_LISTEN=/ip4/0.0.0.0/tcp/4001 \
    HF_HOME=/models \
    PATH=/opt/swarmnode/bin:$PATH \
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
# Some models and vLLM use Triton, which compiles its launchers at first use.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev && rm -rf /var/lib/apt/lists/*
RUN mamba create -y -p /opt/swarmnode python=3.11 pip && mamba clean -afy && pip install -c constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY swarmnode swarmnode
RUN pip install -c constraints.txt .
USER node
WORKDIR /data

FROM base AS cpu
# conda-forge's torch has no CUDA libraries, which saves several gigabytes. pip would replace a version
# that constraints.txt does not allow.
RUN mamba create -y -p /opt/swarmnode python=3.11 pip pytorch-cpu=2.13 && mamba clean -afy
COPY pyproject.toml README.md LICENSE ./
COPY swarmnode swarmnode
RUN pip install -c constraints.txt .
USER node
WORKDIR /data
